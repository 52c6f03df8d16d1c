"""Token ids and offsets against transformers' AutoTokenizer."""

import array
import csv
import functools
import itertools
import json
import random
import unicodedata
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from text.support import call_driver
from tokenizers import normalizers

DATA = Path(__file__).parents[3] / "shared/data"
UNCASED, CASED = "google-bert/bert-base-uncased", "google-bert/bert-base-cased"
MODELS = [UNCASED, CASED, "google-bert/bert-base-multilingual-cased", "sentence-transformers/all-MiniLM-L6-v2"]
CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code <= 0xDFFF]
NO_LIMIT = 1 << 20
IDS_ALONE = {"return_attention_mask": False, "return_token_type_ids": False}


@functools.cache
def download(name):
    files = ["config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "vocab.txt"]
    return Path(snapshot_download(name, allow_patterns=files))


def load_reference(folder, lower=False):
    from transformers import AutoTokenizer

    reference = AutoTokenizer.from_pretrained(folder)
    if lower:  # What sentence-transformers does for do_lower_case.
        backend = reference.backend_tokenizer
        backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), backend.normalizer])
    return reference


def run_driver(folder, texts, limit, lower=False):
    """Gives the tokenizer's size, its mask id, its leading count, and (ids, whether they were cut) for each text."""
    numbers = iter(array.array("i", call_driver(folder, texts, limit, "lower" if lower else "")))
    size, mask, leading = itertools.islice(numbers, 3)
    return size, mask, leading, [(list(itertools.islice(numbers, next(numbers))), bool(cut)) for cut in numbers]


def run_spans(folder, texts, lower=False):
    """Gives a list of (id, start, end) for each text."""
    numbers = iter(array.array("i", call_driver(folder, texts, 0, "spans", "lower" if lower else ""))[3:])
    return [list(itertools.islice(zip(numbers, numbers, numbers, strict=True), count)) for count in numbers]


def assert_same_spans(reference, folder, texts, lower=False):
    """Gives the reference's ids."""
    want = reference(texts, add_special_tokens=False, return_offsets_mapping=True, verbose=False, **IDS_ALONE)
    rows = zip(texts, run_spans(folder, texts, lower), want.input_ids, want.offset_mapping, strict=True)
    for text, got, ids, offsets in rows:
        assert got == [(id, *offset) for id, offset in zip(ids, offsets, strict=True)], ascii(text)
    return want.input_ids


def assert_same(folder, texts, limits=(), lower=False):
    reference = load_reference(folder, lower)
    whole = reference(texts, verbose=False, **IDS_ALONE).input_ids
    size, mask, leading, rows = run_driver(folder, texts, NO_LIMIT, lower)
    assert size == max(reference.get_vocab().values()) + 1
    assert mask == (-1 if reference.mask_token_id is None else reference.mask_token_id)
    assert leading == reference("a").sequence_ids().index(0)
    assert_same_spans(reference, folder, texts, lower)
    for text, got, want in zip(texts, rows, whole, strict=True):
        assert got == (want, False), ascii(text)
    for limit in limits:
        kept = reference(texts, truncation=True, max_length=limit).input_ids
        *_, rows = run_driver(folder, texts, limit, lower)
        for text, got, want, all_ids in zip(texts, rows, kept, whole, strict=True):
            assert got == (want, len(all_ids) > limit), f"limit {limit}: {text!a}"


def write_folder(folder, files):
    for name, content in {"config.json": {"model_type": "bert"}, **files}.items():
        if content is not None:
            (folder / name).write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return folder


def span(first, last):
    return [chr(code) for code in range(first, last + 1)]


SPACES = [" ", " ", "  ", "\t", "\r\n", "\x0b", "\x85", "\xa0", "\u2028", "\u3000"]
INVISIBLE = ["\0", "\x7f", "\xad", "\u200b", "\u200d", "\ufeff", "\ufffd", "\u034f", "\ue000"]
# Marks of many combining classes that survive strip_accents, so that their order shows, and some that do not.
MARKS = list("\U0001d165\U0001d16d\U0001d16e\u302e\u302f\u1b44\u08d4\u08e3\u1dfb\u1df6\u0301\u0323\u0334\u0344\u0f73")
AWKWARD = list("İıΣςẞßǅÅÅȺΐᾏ한글東ガ豈\U0002b820\U0002f800\U0001d160\u0ccb≠`;.,-_#—。😀")
WORDS = ["the", "Tea", "pot", "CAFÉ", "unaffable", "ΟΔΟΣ", "Привет", "हिन्दी", "a" * 49, "##ing", "[SEP]", "[mask]", "["]
SCRIPTS = [span(0x20, 0x7E), span(0xA0, 0x52F), span(0x590, 0x10FF), span(0x1E00, 0x2BFF), span(0x3000, 0xD7A3)]


def random_texts(pools, count, longest=60):
    """Each text draws on a few of the pools, so that runs of one kind are common."""
    rng = random.Random(1)
    choices = (rng.choices(pools, k=rng.randint(1, 5)) for _ in range(count))
    return ["".join(rng.choice(rng.choice(chosen)) for _ in range(rng.randrange(longest))) for chosen in choices]


FAULT_CASES = [
    "",
    " ",
    *(unicodedata.normalize(form, "CAFÉ Øl 한글") for form in ("NFC", "NFD")),
    "red東京のfox",
    "a\U0002b81fb a\U0002b820b a\U0002b91fb a\U0002b920b",
    *(f"note{joint}book" for joint in "\t\xa0\0\xad\u200b"),
    "tea[SEP]pot",
    "a  [MASK] day",
    *(letter * size for letter in "aéя" for size in (99, 100, 101)),
    "tea " * 198,
]


@pytest.mark.parametrize("name", MODELS)
def test_fault_cases_and_random_text(name):
    pools = [SPACES, INVISIBLE, MARKS, AWKWARD, WORDS, CHARACTERS, *SCRIPTS]
    assert_same(download(name), FAULT_CASES + random_texts(pools, 2000), limits=(3, 12))


@pytest.mark.skipif(not DATA.exists(), reason="no sample data")
@pytest.mark.parametrize("name", MODELS)
def test_sample_data(name):
    paths = [DATA / "passages/wikitext2.jsonl", DATA / "tokenizer-vectors/multilingual-bge_small.jsonl"]
    texts = [json.loads(line)["text"] for path in paths for line in path.read_bytes().splitlines()]
    for language in ("en", "zh"):
        with open(DATA / f"stsb/stsb-{language}-dev.csv", encoding="utf-8", newline="") as file:
            texts += [row[0] for row in csv.reader(file)]
        articles = json.loads((DATA / f"xquad/xquad.{language}.json").read_bytes())["data"]
        texts += [paragraph["context"] for article in articles for paragraph in article["paragraphs"]]
    assert_same(download(name), texts)


def test_lines_of_ten_megabytes():
    lines = {"z": "[UNK]", " ": "", "\0": "", "\u0301": "", "\u302e\U0001d165": "[UNK]", "tea ": "tea " * 20}
    texts = [unit * (10_000_000 // len(unit.encode())) + " pot" for unit in lines]
    want = load_reference(download(UNCASED))(
        [f"{short} pot" for short in lines.values()], truncation=True, max_length=12
    )
    assert [ids for ids, _ in run_driver(download(UNCASED), texts, 12)[-1]] == want.input_ids


@pytest.mark.parametrize("unit", ["z", " ", "\u0301\u0323", "\u302e\U0001d165", "téa" + " " * 96, "[SEP]" + "\0" * 95])
def test_spans_in_lines_of_ten_megabytes(unit):
    text = unit * (10_000_000 // len(unit.encode())) + " pot"
    pot = load_reference(download(UNCASED)).convert_tokens_to_ids("pot")
    assert run_spans(download(UNCASED), [text])[0][-1] == (pot, len(text) - 3, len(text))


SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
FLAGS = {
    "uncased": {},
    "cased": {"do_lower_case": False},
    "uncased, with accents and whole Chinese": {"strip_accents": False, "tokenize_chinese_chars": False},
    "cased, without accents": {"do_lower_case": False, "strip_accents": True},
}


def spelling_vocabulary(characters):
    """Has every character as a piece, so that the ids spell out the normalised text and its word boundaries."""
    pieces = [c for c in characters if not c.isspace()]
    return "\n".join(SPECIALS + pieces + ["##" + c for c in pieces])


@pytest.mark.parametrize("flags", ["uncased", "cased"])
def test_every_code_point(tmp_path, flags):
    """Inside a word, between marks that it may reorder with, and after a token that must be a word alone."""
    config = {**FLAGS[flags], "added_tokens_decoder": {"9": {"content": "<w", "single_word": True, "special": True}}}
    write_folder(tmp_path, {"vocab.txt": spelling_vocabulary(CHARACTERS), "tokenizer_config.json": config})
    contexts = [f"\U0001d16d{c}\U0001d165<w{c} " for c in CHARACTERS]
    texts = ["".join(contexts[i : i + 64]) for i in range(0, len(contexts), 64)]
    want = assert_same_spans(load_reference(tmp_path), tmp_path, texts)  # One pass of the reference is slow enough.
    for text, (got, _), ids in zip(texts, run_driver(tmp_path, texts, NO_LIMIT)[-1], want, strict=True):
        assert got[1:-1] == ids, ascii(text)


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("flags", FLAGS)
def test_normalizer_flags(tmp_path, flags, lower):
    pools = [SPACES, INVISIBLE, MARKS, MARKS, AWKWARD, WORDS]
    text = "".join(itertools.chain(*pools))
    characters = sorted({c for cased in (text, text.lower()) for c in cased + unicodedata.normalize("NFD", cased)})
    write_folder(tmp_path, {"vocab.txt": spelling_vocabulary(characters), "tokenizer_config.json": FLAGS[flags]})
    assert_same(tmp_path, random_texts(pools, 500), limits=(8, 40), lower=lower)


LETTERS = list("abABé東_.")
VOCABULARY = [*SPECIALS, *LETTERS, "e", "ab", "<", ">", "<s>", "</s>", *(f"##{c}" for c in "abeéAB東"), "@@a", "@@b"]


def added(content, id=0, **flags):
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    return {"id": id, "content": content, **plain, **flags}


@pytest.mark.parametrize("seed", range(24))
def test_random_added_tokens(tmp_path, seed):
    """Small limits make small windows, so tokens and the spaces that they take straddle the windows' ends."""
    rng = random.Random(seed)
    contents = rng.sample(["a", "ab", "Bab", "ab a", " b", "a. ", "東", "東b", "É_", "<x>", "<x>>", "b" * 40], 6)
    flags = ("single_word", "lstrip", "rstrip", "normalized")
    tokens = [added(content, **{flag: rng.random() < 0.4 for flag in flags}) for content in contents]
    config = {"do_lower_case": seed % 2 == 0, "added_tokens_decoder": dict(enumerate(tokens, 100))}
    write_folder(tmp_path, {"vocab.txt": "\n".join(VOCABULARY), "tokenizer_config.json": config})
    texts = random_texts([LETTERS, contents, SPACES, [" " * 20, "\0" * 20, "\u0301", "[SEP]"]], 300)
    assert_same(tmp_path, texts, limits=(4, 9, 20), lower=seed % 3 == 0)


def tokenizer_json(model=None, **stages):
    steps = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": False}
    pieces = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    return {
        "added_tokens": [added(token, id, special=True) for id, token in enumerate(SPECIALS)],
        "normalizer": {"type": "BertNormalizer", **steps},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {**pieces, "vocab": {token: id for id, token in enumerate(VOCABULARY)}, **(model or {})},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        **stages,
    }


def template(*names):
    single = [{"Sequence" if name == "A" else "SpecialToken": {"id": name, "type_id": 0}} for name in names]
    specials = {
        "one": {"id": "one", "ids": [4], "tokens": ["x"]},
        "two": {"id": "two", "ids": [3, 2], "tokens": ["x"] * 2},
    }
    return {"type": "TemplateProcessing", "single": single, "pair": single, "special_tokens": specials}


def folder_of(tokenizer=None, files=None, **config):
    source = {"tokenizer.json": tokenizer} if tokenizer else {"vocab.txt": "\n".join(VOCABULARY) + "\n"}
    return {**source, "tokenizer_config.json": config or None, **(files or {})}


GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}
UNUSUAL = tokenizer_json(
    {"type": "WordPiece", "unk_token": "[PAD]", "continuing_subword_prefix": "@@", "max_input_chars_per_word": 3},
    post_processor=template("two", "A", "one"),
    added_tokens=[added("<y>", 90), added("<x>", 80, normalized=True)],
)
STORED = {
    "truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
    "padding": {"strategy": {"Fixed": 128}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "<x>"},
}
UNCLEAN = {"type": "BertNormalizer", "clean_text": False, "handle_chinese_chars": False, "lowercase": True}
FOLDERS = {
    "vocab.txt alone": folder_of(),
    "vocab.txt with CRLF": {"vocab.txt": "\r\n".join(VOCABULARY) + "\r\n"},
    "vocab.txt with blanks and repeats": {"vocab.txt": "\n".join(["a", "", "", "b\u3000 ", " e", *VOCABULARY[:6]])},
    "special tokens missing from vocab.txt": {"vocab.txt": "[UNK]\na\nb\n##a"},
    "tokenizer.json wins over vocab.txt": folder_of(tokenizer_json(), {"vocab.txt": "[UNK]\nb\na"}),
    "BertTokenizer lower-cases by default": folder_of(tokenizer_json()),
    "BertTokenizer ignores stored stages": folder_of(UNUSUAL, do_lower_case=False, tokenize_chinese_chars=False),
    "BertTokenizer ignores stored limits": folder_of(tokenizer_json(**STORED)),
    **{
        name: folder_of(UNUSUAL, tokenizer_class=name + "TokenizerFast")
        for name in ("Bert", "DistilBert", "Electra", "MobileBert", "SqueezeBert")
    },
    **{
        name: folder_of(UNUSUAL, {"config.json": {"model_type": name}})
        for name in ("convbert", "distilbert", "electra", "ernie", "megatron-bert", "nomic_bert", "squeezebert")
    },
    "generic class obeys stored stages": folder_of(UNUSUAL, **GENERIC, do_lower_case=True, mask_token="[MASK]"),
    "generic class ignores stored limits": folder_of(tokenizer_json(**STORED), tokenizer_class="TokenizersBackend"),
    "generic class in config.json": folder_of(UNUSUAL, {"config.json": {"model_type": "bert", **GENERIC}}),
    "no class and no model type": folder_of(UNUSUAL, {"config.json": {}}),
    "no normalizer or template": folder_of(tokenizer_json(normalizer=None, post_processor=None), **GENERIC),
    "no cleaning": folder_of(tokenizer_json(normalizer=UNCLEAN), **GENERIC),
    "decoder hides the other files": folder_of(
        UNUSUAL,
        {"special_tokens_map.json": {"cls_token": "<s>"}, "added_tokens.json": {"<z>": 70}},
        added_tokens_decoder={"60": added("<x>", single_word=True), "50": {"content": "Ba"}},
    ),
    "decoder changes a generic flag": folder_of(
        UNUSUAL, **GENERIC, added_tokens_decoder={"9": added("<x>", lstrip=True)}
    ),
    "added_tokens.json": folder_of(
        files={"added_tokens.json": {"<y>": 71, "<x>": 70, "[MASK]": 4, "[SEP]": 3, "<z>": 72}},
        sep_token="[SEP]",
        additional_special_tokens=["<z>"],
    ),
    "tokenizer.json wins an id": folder_of(UNUSUAL, {"added_tokens.json": {"<z>": 80, "ba": 85}}),
    "special_tokens_map.json wins": folder_of(
        files={
            "special_tokens_map.json": {
                "cls_token": "<s>",
                "mask_token": {"content": "<x>", "normalized": True},
                "additional_special_tokens": ["<y>"],
            }
        },
        cls_token="[CLS]",
        sep_token="</s>",
    ),
    "the config's extra tokens win": folder_of(
        files={"special_tokens_map.json": {"additional_special_tokens": ["<y>"]}}, additional_special_tokens=["<z>"]
    ),
    "extra tokens merge": folder_of(
        files={"special_tokens_map.json": {"extra_special_tokens": ["<y>", "<z>"]}}, extra_special_tokens=["<z>"]
    ),
    "an empty object hides the older list": folder_of(extra_special_tokens={}, additional_special_tokens=["<z>"]),
    "a model's own roles": folder_of(extra_special_tokens={"a_token": "<z>"}, image_token="<y>", bos_token="<x>"),
    "typed token, and no mask": folder_of(
        sep_token={"__type": "AddedToken", "content": "<x>", "single_word": True}, mask_token=None
    ),
}


@pytest.mark.parametrize("name", FOLDERS)
def test_folders(tmp_path, name):
    tokens = [*SPECIALS, "[mask]", "[sep]", "<s>", "</s>", "<x>", "<X>", "<y>", "<Y>", "<z>", "<Z>"]
    texts = random_texts([LETTERS, LETTERS, tokens, SPACES + INVISIBLE], 200, longest=20)
    assert_same(write_folder(tmp_path, FOLDERS[name]), texts, limits=(6,))
