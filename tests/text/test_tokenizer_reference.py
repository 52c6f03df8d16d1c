"""Token ids, offsets and words against transformers' AutoTokenizer. BD_FULL_SWEEP=1 tries much more text."""

import itertools
import json
import random
import unicodedata
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from text.folders import FOLDERS, GENERIC, LETTERS, SPECIALS, added, write_folder
from text.reference import (
    assert_same,
    assert_same_decoding,
    assert_same_pairs,
    assert_same_spans,
    load_reference,
    run_driver,
    run_spans,
)
from text.texts import (
    ADDED,
    AWKWARD,
    CONTRACTIONS,
    DATA,
    FAULT_CASES,
    FULL_SWEEP,
    GRAPHEMES,
    INVISIBLE,
    MARKS,
    POOLS,
    SPACES,
    TIES,
    WORDS,
    random_texts,
    sample_data,
    swept_characters,
)

from text import folders

UNCASED, ROBERTA, T5 = "google-bert/bert-base-uncased", "FacebookAI/roberta-base", "google-t5/t5-small"
FLAN_T5, MODERNBERT, QWEN3 = "google/flan-t5-small", "answerdotai/ModernBERT-base", "Qwen3 over RoBERTa's tokens"
MODELS = [
    UNCASED,
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "dslim/bert-base-NER",
    ROBERTA,
    MODERNBERT,
    QWEN3,
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    T5,
    FLAN_T5,
]
SCALE = 20 if FULL_SWEEP else 1


def download(name):
    files = ["config.json", "tokenizer*.json", "special_tokens_map.json", "added_tokens.json", "vocab.txt"]
    return Path(snapshot_download(name, allow_patterns=files))


def stored_json(name):
    return json.loads((download(name) / "tokenizer.json").read_bytes())


def model_folder(name, spare):
    if name == QWEN3:
        processor = folders.sequence("processors", folders.byte_level(trim_offsets=False), folders.template("A", "one"))
        return write_folder(spare, folders.of_type("qwen3", {**stored_json(ROBERTA), "post_processor": processor}))
    try:
        return download(name)
    except (HfHubHTTPError, LocalEntryNotFoundError):
        if name != MODERNBERT:
            raise
        pytest.skip(f"{name} is not to be had, and the small folders cover its stages")


@pytest.mark.parametrize("name", MODELS)
def test_model(tmp_path, name):
    folder = model_folder(name, tmp_path)
    texts = random_texts(POOLS, 300 * SCALE)
    assert_same(folder, FAULT_CASES + texts + (sample_data() if DATA.exists() else []), limits=(12,))
    assert_same_pairs(folder, ["tea", "pot", "", "", *texts[: 200 * SCALE]], 41)
    assert_same_decoding(folder, 1000 * SCALE)


@pytest.mark.parametrize("limit", [3, 4, 12, 13])
def test_pairs_are_cut_longest_first(tmp_path, limit):
    """Long words and added tokens carry the reference's count of a text past the limit."""
    units = [unit * count for unit in ("a ", "aaaaa ", "[SEP]") for count in (0, 2, 3, 8, 10, 12, 13, 50)]
    texts = list(itertools.chain(*itertools.product(units, repeat=2)))
    assert_same_pairs(write_folder(tmp_path, folders.folder_of()), texts, limit)


def ten_megabytes(unit):
    return unit * (10_000_000 // len(unit.encode()))


@pytest.mark.parametrize(
    ("name", "units"),
    [
        (UNCASED, ["z", " ", "\0", "\u0301", "\u302e\U0001d165", "tea "]),
        (ROBERTA, ["z", " ", "tea "]),
        (QWEN3, [" \n", "\u0323"]),
        (T5, ["z", " ", "\x01", "\u0301", "tea "]),
    ],
)
def test_lines_of_ten_megabytes(tmp_path, name, units):
    """The reference needs seconds for each, so by default it gets a line that is shorter by whole tokens."""
    folder = model_folder(name, tmp_path)
    texts = [ten_megabytes(unit) + " pot" for unit in units]
    shorter = [text if FULL_SWEEP else unit * 1000 + " pot" for text, unit in zip(texts, units, strict=True)]
    want = load_reference(folder, False)(shorter, truncation=True, max_length=12)
    assert [ids for ids, _ in run_driver(folder, texts, 12)[-1]] == want.input_ids


@pytest.mark.parametrize(
    ("name", "units"),
    [
        (UNCASED, ["z", " ", "\u0301\u0323", "\u302e\U0001d165", "téa" + " " * 96, "[SEP]" + "\0" * 95]),
        (ROBERTA, [" " * 9999 + "<mask>", "=" * 64]),
        (T5, [" ", "\u200b", "\U00030000", "</s>" + " " * 96]),
    ],
)
def test_spans_in_lines_of_ten_megabytes(name, units):
    texts = [ten_megabytes(unit) + " pot" for unit in units]
    [pot] = load_reference(download(name), False).encode(" pot", add_special_tokens=False)
    for unit, text, spans in zip(units, texts, run_spans(download(name), texts), strict=True):
        assert spans[-1][:3] == (pot, len(text) - 3, len(text)), ascii(unit)


def doubling_bpe():
    """Its tokens are longer than the margin of a window, so some seams between windows do not hold."""
    merges = [["c" * 2**power] * 2 for power in range(13)]
    vocabulary = folders.bpe_json()["model"]["vocab"]
    vocabulary |= {"".join(merge): len(vocabulary) + i for i, merge in enumerate(merges)}
    return folders.bpe_json({"vocab": vocabulary, "merges": folders.MERGES + merges}, added_tokens=[])


@pytest.mark.parametrize("name", [ROBERTA, T5, "long tokens"])
def test_words_longer_than_a_window(tmp_path, name):
    long_tokens = name == "long tokens"
    folder = write_folder(tmp_path, folders.of_type("roberta", doubling_bpe())) if long_tokens else download(name)
    rng = random.Random(0)
    words = ["".join(rng.choices(letters, k=30_000)) for letters in ("ab", "etaoinshr", "é東aZ")]
    words += ["b" * 600 + "c" * 40_001, "b" + "c" * 9000, "=" * 20_003]
    assert_same(folder, words, limits=(12,))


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


def wordpiece_sweep(flags):
    """Inside a word, between marks that it may reorder with, and after a token that must be a word alone."""
    config = {**FLAGS[flags], "added_tokens_decoder": {"9": {"content": "<w", "single_word": True, "special": True}}}
    characters = {*swept_characters(), "\U0001d16d", "\U0001d165"}
    characters |= {part for c in characters for part in unicodedata.normalize("NFD", c + c.lower())}
    files = {"vocab.txt": spelling_vocabulary(sorted(characters)), "tokenizer_config.json": config}
    return files, "\U0001d16d{0}\U0001d165<w{0} "


def character_map_folder():
    """FLAN-T5's stored stages, which its class ignores."""
    return folders.folder_of(stored_json(FLAN_T5), **GENERIC)


SWEEPS = {
    "uncased": lambda: wordpiece_sweep("uncased"),
    "cased": lambda: wordpiece_sweep("cased"),
    "GPT-2's pattern": lambda: (folders.of_type("roberta", folders.bpe_json()), "a{0}1{0}!'{0}"),
    "NFC and Qwen2's pattern": lambda: (folders.of_type("qwen3", folders.bpe_json()), "a{0}\u0323 {1}!'{0}a"),
    "graphemes": lambda: (
        character_map_folder(),
        "ª{0}ª\u0301 {0}\u200d™\u0301 ©{0}\u200d™\u0301 {0}¨\u0301 {0}\u0307 {0}\u0301 "
        "{0}\u094d\u0958\u0301 \u0915{0}\u0958\u0301 \u0915\u094d{0}\u0958\u0301 ",
    ),
}


@pytest.mark.parametrize("name", SWEEPS)
def test_code_points(tmp_path, name):
    files, context = SWEEPS[name]()
    reference = load_reference(write_folder(tmp_path, files), False)
    contexts = [context.format(c, unicodedata.normalize("NFD", c)) for c in swept_characters()]
    texts = ["".join(contexts[i : i + 16]) for i in range(0, len(contexts), 16)]
    for start in range(0, len(texts), 4000):  # The reference's output is large.
        batch = texts[start : start + 4000]
        want = assert_same_spans(reference, tmp_path, batch)
        *_, leading, rows = run_driver(tmp_path, batch, 1 << 20)
        for text, (got, _), ids in zip(batch, rows, want, strict=True):
            assert got[leading : len(got) + leading - reference.num_special_tokens_to_add()] == ids, ascii(text)


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("name", ["character map", "NFC"])
def test_rewriting_normalizers(tmp_path, name, lower):
    write_folder(tmp_path, folders.of_type("qwen3", folders.bpe_json()) if name == "NFC" else character_map_folder())
    texts = random_texts([SPACES, INVISIBLE, MARKS, AWKWARD, GRAPHEMES, GRAPHEMES, CONTRACTIONS], 500 * SCALE)
    assert_same(tmp_path, [TIES, *texts], limits=(8, 40), lower=lower)


@pytest.mark.parametrize("order", [1, -1])
def test_lowercase_beside_nfc(tmp_path, order):
    """The two orders differ, as on J with a caron, which composes only in lower case."""
    steps = folders.sequence("normalizers", *[{"type": "NFC"}, folders.LOWERCASE][::order])
    write_folder(tmp_path, folders.of_type("modernbert", folders.bpe_json(normalizer=steps)))
    texts = [
        "J\u030c",
        "\u0130\u0323 \u03a3\u03a3 \u023a",
        *random_texts([LETTERS, SPACES, MARKS, AWKWARD, WORDS], 200 * SCALE),
    ]
    assert_same(tmp_path, texts, limits=(8, 40))


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("flags", FLAGS)
def test_normalizer_flags(tmp_path, flags, lower):
    pools = [SPACES, INVISIBLE, MARKS, MARKS, AWKWARD, WORDS]
    text = "".join(itertools.chain(*pools))
    characters = sorted({c for cased in (text, text.lower()) for c in cased + unicodedata.normalize("NFD", cased)})
    write_folder(tmp_path, {"vocab.txt": spelling_vocabulary(characters), "tokenizer_config.json": FLAGS[flags]})
    assert_same(tmp_path, random_texts(pools, 300 * SCALE), limits=(8, 40), lower=lower)


FAMILIES = {"bert": None, "roberta": folders.bpe_json(), "qwen3": folders.bpe_json(), "t5": folders.unigram_json()}


@pytest.mark.parametrize("seed", range(6 * SCALE))
@pytest.mark.parametrize("family", FAMILIES)
def test_random_added_tokens(tmp_path, family, seed):
    """Small limits make small windows, so tokens and the spaces that they take straddle the windows' ends."""
    rng = random.Random(seed)
    contents = rng.sample(["a", "ab", "Bab", "ab a", " b", "a. ", "東", "東b", "É_", "<x>", "<x>>", "b" * 40], 6)
    flags = ("single_word", "lstrip", "rstrip", "normalized")
    tokens = [added(content, **{flag: rng.random() < 0.4 for flag in flags}) for content in contents]
    config = {"do_lower_case": seed % 2 == 0, "added_tokens_decoder": dict(enumerate(tokens, 100))}
    write_folder(tmp_path, folders.of_type(family, FAMILIES[family], **config, add_prefix_space=seed % 4 < 2))
    texts = random_texts([LETTERS, contents, SPACES, [" " * 20, "\0" * 20, "\u0301", "[SEP]", "'", "ll"]], 150)
    assert_same(tmp_path, texts, limits=(4, 9, 20), lower=seed % 3 == 0)


@pytest.mark.parametrize("name", FOLDERS)
def test_folders(tmp_path, name):
    tokens = [*SPECIALS, "[mask]", "[sep]", "<s>", "</s>", "<x>", "<X>", "<y>", "<Y>", "<z>", "<Z>"]
    texts = random_texts([LETTERS, LETTERS, tokens, SPACES + INVISIBLE, ADDED + CONTRACTIONS], 200 * SCALE, longest=20)
    assert_same(write_folder(tmp_path, FOLDERS[name]), texts, limits=(6,))
    assert_same_pairs(tmp_path, texts, 11)
    assert_same_decoding(tmp_path)
