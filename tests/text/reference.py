"""Compares the driver with transformers' AutoTokenizer."""

import array
import functools
import itertools
import json
import random

from text.support import call_driver
from tokenizers import normalizers
from transformers import AutoTokenizer

NO_LIMIT = 1 << 20
IDS_ALONE = {"return_attention_mask": False, "return_token_type_ids": False}


@functools.lru_cache(1)
def load_reference(folder, lower):
    reference = AutoTokenizer.from_pretrained(folder)
    if lower:  # What sentence-transformers does for do_lower_case.
        backend = reference.backend_tokenizer
        own = [] if backend.normalizer is None else [backend.normalizer]
        backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
    return reference


def run_driver(folder, texts, limit, lower=False):
    """Gives the tokenizer's size, its mask id, its leading count, and (ids, whether they were cut) for each text."""
    numbers = iter(array.array("i", call_driver(folder, texts, limit, "lower" if lower else "")))
    size, mask, leading = itertools.islice(numbers, 3)
    return size, mask, leading, [(list(itertools.islice(numbers, next(numbers))), bool(cut)) for cut in numbers]


def run_spans(folder, texts, lower=False):
    """Gives a list of (id, start, end, word) for each text."""
    numbers = iter(array.array("i", call_driver(folder, texts, 0, "spans", "lower" if lower else ""))[3:])
    return [list(itertools.islice(zip(*[numbers] * 4, strict=True), count)) for count in numbers]


def assert_same_spans(reference, folder, texts, lower=False):
    """Gives the reference's ids."""
    want = reference(texts, add_special_tokens=False, verbose=False, **IDS_ALONE)
    rows = zip(texts, run_spans(folder, texts, lower), want.encodings, strict=True)
    for text, got, encoding in rows:
        tokens = zip(encoding.ids, encoding.offsets, encoding.word_ids, strict=True)
        assert got == [(id, *offsets, word) for id, offsets, word in tokens], ascii(text)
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


def assert_same_pairs(folder, texts, limit):
    """Each two texts are a pair."""
    reference = load_reference(folder, False)
    firsts, seconds = texts[::2], texts[1::2]
    whole = reference(firsts, seconds, verbose=False).input_ids
    want = reference(firsts, seconds, truncation=True, max_length=limit)
    numbers = iter(array.array("i", call_driver(folder, texts, limit, "pairs"))[3:])
    for row, pair in enumerate(zip(firsts, seconds, strict=True)):
        cut, count = itertools.islice(numbers, 2)
        ids, types = (list(itertools.islice(numbers, count)) for _ in range(2))
        want_types = want.token_type_ids[row] if "token_type_ids" in want else [0] * count
        assert (ids, types, cut) == (want.input_ids[row], want_types, len(whole[row]) > limit), f"{limit}: {pair!a}"


def assert_same_decoding(folder, most=3000):
    """Of the ids at both ends, where the single bytes and the added tokens are, and a sample of the rest."""
    reference = load_reference(folder, False)
    lines = call_driver(folder, [], 0, "decode")[12:].splitlines()
    ids = range(len(lines))
    for id in {*ids[:400], *ids[-400:], *random.Random(1).sample(ids, min(most, len(ids)))}:
        assert json.loads(lines[id]) == reference.decode([id]), id
