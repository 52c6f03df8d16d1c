"""Text for tests: our own, and samples of public data where that lies beside the checkout."""

import csv
import json
import random

from command import ROOT, SAMPLE_DATA

SENTENCES = (ROOT / "examples" / "sentences.txt").read_text().splitlines()
AWKWARD = [
    "",
    " ",
    "a",
    "CAFÉ Øl 한글",
    "red東京のfox",
    "tea[SEP]pot",
    "note\0book",
    "line\nbreak\u2028here",
    "🙂 x" * 9,
]


def mixed(count, seed=0, longest=12):
    """Rows of 1 to `longest` sentences, most of them short and some repeated."""
    rng = random.Random(seed)
    return [" ".join(rng.choices(SENTENCES, k=1 + int(longest * rng.random() ** 4))) for _ in range(count)]


def real_text(passages, sentences):
    rows = [*SENTENCES, *AWKWARD, " ".join(SENTENCES), " ".join(SENTENCES * 6)]
    if SAMPLE_DATA.exists():
        rng = random.Random(0)
        with (SAMPLE_DATA / "passages/wikitext2.jsonl").open() as file:
            rows += rng.sample([json.loads(line)["text"] for line in file], passages)
        for language in ("en", "zh"):
            with (SAMPLE_DATA / f"stsb/stsb-{language}-dev.csv").open(newline="") as file:
                rows += rng.sample([row[0] for row in csv.reader(file)], sentences // 2)
    return rows
