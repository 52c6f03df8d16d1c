"""Texts that are hard to tokenise, and the sample data."""

import csv
import json
import os
import random
import re
import unicodedata
from pathlib import Path

ROOT = Path(__file__).parents[2]
DATA = ROOT.parent / "shared/data"
FULL_SWEEP = bool(os.environ.get("BD_FULL_SWEEP"))
CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code <= 0xDFFF]


def span(first, last):
    return [chr(code) for code in range(first, last + 1)]


SPACES = [" ", " ", "  ", "\t", "\r\n", "\x0b", "\x85", "\xa0", "\u2028", "\u3000"]
INVISIBLE = ["\0", "\x7f", "\xad", "\u200b", "\u200d", "\ufeff", "\ufffd", "\u034f", "\ue000"]
# Marks of many combining classes that survive strip_accents, so that their order shows, and some that do not.
MARKS = list("\U0001d165\U0001d16d\U0001d16e\u302e\u302f\u1b44\u08d4\u08e3\u1dfb\u1df6\u0301\u0323\u0334\u0344\u0f73")
AWKWARD = list("İıΣςẞßǅÅÅȺΐᾏ한글東ガ豈\U0002b820\U0002f800\U0001d160\u0ccb≠`;.,-_#—。😀")
WORDS = ["the", "Tea", "pot", "CAFÉ", "unaffable", "ΟΔΟΣ", "Привет", "हिन्दी", "a" * 49, "##ing", "[SEP]", "[mask]", "["]
SCRIPTS = [span(0x20, 0x7E), span(0xA0, 0x52F), span(0x590, 0x10FF), span(0x1E00, 0x2BFF), span(0x3000, 0xD7A3)]
CONTRACTIONS = [*"'" * 5, *" sStTdDmMſlr½\n\r!Ġ▁", "re", "VE", "ll", "12", "▁▁", "   ", "aaa", "000"]
ADDED = ["<s>", "</s>", " <mask>", "<unk>", "[MASK]", "<extra_id_9>", "<|endoftext|>", "|||EMAIL_ADDRESS|||"]
# What the character map changes, among what decides where a grapheme starts and ends.
GRAPHEMES = list("\u0600\u200d\u200c\ufe0f\u0301\u0308\u0903\u094d\u093c\u0915\u0958™‼©😀\U0001f1e9¨ªﬁ…e\x01\r\n")
GRAPHEMES += "\uff21\uff76\uff9eカ\u3099\u1100\u1161\u11a7\u11a8가"
POOLS = [SPACES, INVISIBLE, MARKS, AWKWARD, WORDS, CONTRACTIONS, ADDED, GRAPHEMES, CHARACTERS, *SCRIPTS]


def random_texts(pools, count, longest=60):
    """Each text draws on a few of the pools, so that runs of one kind are common."""
    rng = random.Random(1)
    choices = (rng.choices(pools, k=rng.randint(1, 5)) for _ in range(count))
    return ["".join(rng.choice(rng.choice(chosen)) for _ in range(rng.randrange(longest))) for chosen in choices]


TIES = "annnnn ggggg 1333333333"  # which the last bit of a Unigram score decides
FAULT_CASES = [
    TIES,
    "",
    " ",
    *(unicodedata.normalize(form, "CAFÉ Øl 한글") for form in ("NFC", "NFD")),
    "red東京のfox",
    "a\U0002b81fb a\U0002b820b a\U0002b91fb a\U0002b920b",
    *(f"note{joint}book" for joint in "\t\xa0\0\xad\u200b"),
    "tea[SEP]pot",
    "a  [MASK] day",
    *(letter * size for letter in "aéя" for size in (99, 100, 101)),
    "a  <mask> day",
    "\uff21\uff22 \u30ab\u3099 \U00030000\U00030001\U00030002",
    "tea " * 198,
]


def sample_data():
    paths = [DATA / "passages/wikitext2.jsonl", *sorted(DATA.glob("tokenizer-vectors/*.jsonl"))]
    texts = [json.loads(line)["text"] for path in paths for line in path.read_bytes().splitlines()]
    texts += [path.read_text(encoding="utf-8") for path in sorted(DATA.glob("csv-spectrum/*/*"))]
    for language in ("en", "zh"):
        with open(DATA / f"stsb/stsb-{language}-dev.csv", encoding="utf-8", newline="") as file:
            texts += [text for row in csv.reader(file) for text in row[:2]]
        for article in json.loads((DATA / f"xquad/xquad.{language}.json").read_bytes())["data"]:
            for paragraph in article["paragraphs"]:
                texts += [paragraph["context"], *(question["question"] for question in paragraph["qas"])]
    return texts


def swept_characters():
    """Every character in a full sweep. Otherwise a seeded sample, and both sides of each edge in the table of facts."""
    if FULL_SWEEP:
        return CHARACTERS
    edges = re.findall(r"0x\w+", (ROOT / "text/unicode_facts.h").read_text())
    codes = {int(edge, 16) + step for edge in edges for step in (-1, 0, 1)}
    codes |= {*range(0x250), *random.Random(1).sample(range(0x110000), 2000)}
    return [c for c in CHARACTERS if ord(c) in codes]
