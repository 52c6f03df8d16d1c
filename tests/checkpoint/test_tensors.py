"""Slices of stored and of random tensors, and damaged weight files."""

import random

import numpy as np
import pytest
from checkpoint.support import (
    DTYPES,
    MEAN,
    block,
    check_blocks,
    framed,
    load,
    narrowed,
    picked,
    plain,
    refused,
    run,
    safetensors,
    sharded,
    values,
    widened,
    write,
)

WHOLE = safetensors({"w": values(4, 8), "b": values(64)})
SHARDS = sharded(one={"a": values(3)}, two={"b": values(2, 2), "c": values(5)})
INDEX = "model.safetensors.index.json"


def with_tensors(folder, tensors):
    return write(folder, plain() | {"model.safetensors": safetensors(tensors)})


@pytest.mark.parametrize("shape", [(7,), (200_003,), (5, 3), (701, 333), (3, 140_000)], ids=str)
def test_slices_of_mixed_types(tmp_path, shape):
    stored = {dtype: narrowed(values(*shape), dtype) for dtype in DTYPES}
    with_tensors(tmp_path, {"position_ids": np.arange(5).reshape(1, 1, 5), "scalar": np.array(1.0)} | stored)
    for name, array in stored.items():
        check_blocks(tmp_path, name, widened(array))


@pytest.mark.parametrize(
    ("stored", "asked"),
    [
        (["embeddings.LayerNorm.weight"], "embeddings.LayerNorm.weight"),
        (["bert.embeddings.LayerNorm.weight"], "embeddings.LayerNorm.weight"),
        (["bert.embeddings.LayerNorm.gamma"], "embeddings.LayerNorm.weight"),
        (["cls.predictions.transform.LayerNorm.beta"], "cls.predictions.transform.LayerNorm.bias"),
        (["cls.predictions.bias"], "cls.predictions.bias"),
        (["cls.predictions.decoder.bias"], "cls.predictions.bias"),
        (["cls.predictions.decoder.bias", "cls.predictions.bias"], "cls.predictions.bias"),
    ],
    ids=str,
)
def test_spellings(tmp_path, stored, asked):
    with_tensors(tmp_path, {name: values(8, seed=seed) for seed, name in enumerate(stored)})
    model = load(tmp_path, block(asked, (8,)), block(asked, (8,), "check"))
    assert (model["tensors"][0].tolist(), model["notices"]) == (values(8).tolist(), "")


def test_shards(tmp_path):
    shapes = {"a": (3,), "b": (2, 2), "c": (5,)}
    tensors = load(write(tmp_path, plain() | SHARDS), *(block(*item) for item in shapes.items()))["tensors"]
    assert [tensor.tolist() for tensor in tensors] == [values(*shape).tolist() for shape in shapes.values()]


UNREADABLE = {
    "a wrong shape": (block("w", (8, 4), "check"), "model.safetensors", "bert.w", "[4, 8]", "[8, 4]"),
    "a wrong rank": (block("w", (32,)), "[4, 8]", "[32]"),
    "a missing tensor": (
        block("cls.predictions.decoder.weight", (4, 8)),
        "notice: has no",
        "no tensor cls.predictions.decoder.weight",
    ),
    "integers": (block("ids", (4,), "check"), "model.safetensors", "ids", "I64"),
    "two spellings": (block("twin", (2,)), "stored twice", "bert.twin"),
    "a slice past the end": (block("w", (4, 8), rows=(3, 2)), "3+2"),
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_unreadable_tensor(tmp_path, case):
    asked, *words = UNREADABLE[case]
    with_tensors(tmp_path, {"bert.w": values(4, 8), "ids": np.arange(4), "twin": values(2), "bert.twin": values(2)})
    refused(tmp_path, asked, saying=words)


def entry(shape=(2,), offsets=(0, 8)):
    return {"dtype": "F32", "shape": shape, "data_offsets": offsets}


DAMAGED = {
    "empty": (b"", "0 bytes"),
    "an LFS pointer": (f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n", "git lfs pull"),
    "a web page": ("<!DOCTYPE html><p>Not found", "not a safetensors file"),
    "100 bytes short": (WHOLE[:-100], "cut off", str(len(WHOLE))),
    "cut in the header": (WHOLE[:40], "inside its header", "cut off"),
    "too long": (WHOLE + b"\0", "damaged"),
    "a huge header": (b"\xff" * 16, "not a safetensors file"),
    "no JSON": (framed(b"{{{{"), "not valid JSON"),
    "no object": (framed([]), "not an object"),
    "no entry": (framed({"w": 3}), "w: dtype"),
    "no shape": (framed({"w": entry(None)}, bytes(8)), "w: shape is missing"),
    "a negative shape": (framed({"w": entry((-2, -1))}, bytes(8)), "w: shape"),
    "a shape that wraps": (framed({"w": entry((2**32, 2**32), (0, 0))}), "w: its shape needs"),
    "a shape of another size": (framed({"w": entry((3,))}, bytes(8)), "needs 12 bytes", "has 8"),
    "offsets that wrap": (framed({"w": entry(offsets=(2**64 - 8, 2**64))}, bytes(8)), "w: data_offsets"),
    "offsets in reverse": (framed({"w": entry(offsets=(8, 0))}, bytes(8)), "w: data_offsets"),
    "one offset": (framed({"w": entry(offsets=(0,))}, bytes(8)), "w: data_offsets"),
    "an overlap": (framed({"v": entry(), "w": entry(offsets=(4, 12))}, bytes(12)), "w overlaps"),
    "a gap": (framed({"w": entry(offsets=(4, 12))}, bytes(12)), "w follows a gap"),
}
MISSING = {
    "no weights": ({"model.safetensors": None}, "model.safetensors is missing"),
    "a missing shard": (SHARDS | {"two.safetensors": None}, "two.safetensors, which is missing"),
    "a cut shard": (SHARDS | {"two.safetensors": SHARDS["two.safetensors"][:-1]}, "two.safetensors", "cut off"),
    "no weight_map": (SHARDS | {INDEX: {}}, INDEX, "weight_map"),
    "a shard is a number": (SHARDS | {INDEX: {"weight_map": {"a": 1}}}, "a must be a string"),
    "a shard above": (SHARDS | {INDEX: {"weight_map": {"a": "../one.safetensors"}}}, "not inside the folder"),
    "an absolute shard": (SHARDS | {INDEX: {"weight_map": {"a": "/one.safetensors"}}}, "not inside the folder"),
}


@pytest.mark.parametrize("case", DAMAGED)
def test_damaged_file(tmp_path, case):
    content, *words = DAMAGED[case]
    refused(write(tmp_path, plain() | {"model.safetensors": content}), saying=[f"{tmp_path}/model.safetensors", *words])


@pytest.mark.parametrize("case", MISSING)
def test_missing_file(tmp_path, case):
    files, *words = MISSING[case]
    refused(write(tmp_path, plain() | files), saying=words)


def test_a_changed_header_byte_gives_an_error_or_the_same_tensor(tmp_path):
    rng = random.Random(1)
    for _ in range(60):
        content, place = bytearray(WHOLE), rng.randrange(len(WHOLE) - 96 * 4)
        content[place] = rng.choice(b'0189-e.,:[]{}" \0\xff')
        result = run(write(tmp_path, plain() | {"model.safetensors": bytes(content)}), block("w", (4, 8)))
        is_same = result.returncode == 0 and result.stdout.endswith(values(4, 8).tobytes())
        assert is_same or result.returncode == 3, (place, result.stderr)


@pytest.mark.parametrize(
    ("size", "shape"),
    [
        ("tiny", (2, 96, 6, 128)),
        ("mini", (6, 384, 12, 256)),
        ("base", (12, 768, 12, 512)),
        ("large", (24, 1024, 16, 512)),
        ("xl", (30, 4096, 32, 512)),
    ],
)
def test_random_shapes(size, shape):
    expected = dict(zip(["layers", "hidden", "heads", "max_length"], shape, strict=True))
    expected |= dict(inner=4 * shape[1], pooling=[MEAN], modules=["normalize"], tied=True, pinned=f"random:{size}")
    assert picked(load(f"random:{size}"), expected) == expected


def test_unknown_random_size():
    refused("random:huge", saying=["random:huge", "tiny, mini"])


@pytest.mark.parametrize("shape", [(2051,), (37, 5), (11, 3001)], ids=str)
def test_every_slicing_gives_the_same_random_tensor(shape):
    check_blocks("random:tiny", "anything", load("random:tiny", block("anything", shape))["tensors"][0])


def test_random_weights_hide_no_mistakes():
    names = ["a.LayerNorm.weight", "a.LayerNorm.bias", "a.dense.bias", "b.dense.bias"]
    blocks = [block(name, (768,)) for name in names] + [block(f"{name}.weight", (64, 768)) for name in ("query", "key")]
    gamma, beta, bias, other_bias, query, key = load("random:base", *blocks)["tensors"]
    assert gamma.min() >= 0.5
    assert gamma.std() > 0.25
    assert min(beta.std(), bias.std(), (bias - other_bias).std()) > 0.04
    states = values(100, 768)
    assert 1.5 < ((states @ query.T) @ (states @ key.T).T / 8).std() < 3


def test_random_vocabulary_suits_english():
    text = (
        "The harbour was quiet that morning, and the fishermen who had returned before sunrise were already mending "
        "their nets. Nobody expected the storm, although the weather service had issued 2 warnings during the night."
    )
    model = load("random:base", text=text)
    assert 3 <= len(text) / (len(model["ids"]) - 2) <= 4
    longest = load("random:base", text=" ".join(map(chr, range(33, 127))) + " ssss" * 9)
    assert 1 not in model["ids"] + longest["ids"], "an unknown token"
    assert max(longest["ids"]) < model["vocabulary"]
