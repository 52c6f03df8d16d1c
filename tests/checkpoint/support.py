"""Small model folders, as dictionaries of file contents, and calls to the driver."""

import itertools
import json
import os
import random
import struct
import subprocess
from pathlib import Path

import numpy as np

DRIVER = Path(os.environ.get("BD_BUILD", "build")).resolve() / "tests/checkpoint/checkpoint_driver"
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "tea", "Tea", "pot"]
CONFIG = {
    "model_type": "bert",
    "num_hidden_layers": 1,
    "hidden_size": 8,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "vocab_size": 10,
    "max_position_embeddings": 300,
}
CLS, MAX, MEAN, SQRT, WEIGHTED, LAST = range(6)
DTYPES = ["fp32", "fp16", "bf16"]
TYPE_NAMES = {"float32": "F32", "float16": "F16", "uint16": "BF16", "int64": "I64", "float64": "F64"}


def values(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def narrowed(array, dtype):
    """numpy has no bf16, so that is held as its bits."""
    if dtype != "bf16":
        return array.astype({"fp32": np.float32, "fp16": np.float16}[dtype])
    bits = array.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def widened(array):
    return (array.astype(np.uint32) << 16).view(np.float32) if array.dtype == np.uint16 else array.astype(np.float32)


def framed(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def safetensors(tensors):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, array in tensors.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": TYPE_NAMES[array.dtype.name], "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    return framed(header, data)


def plain(**config):
    return {
        "config.json": CONFIG | config,
        "vocab.txt": "\n".join(VOCABULARY) + "\n",
        "model.safetensors": safetensors({"w": values(4, 8)}),
    }


def family(model_type, limit=None, **config):
    """A folder with only the given settings, and a tokenizer of the generic class, which suits every family."""
    vocabulary = {token: i for i, token in enumerate(VOCABULARY)}
    pieces = dict(unk_token="[UNK]", continuing_subword_prefix="##", max_input_chars_per_word=100, vocab=vocabulary)
    return plain() | {
        "config.json": {"model_type": model_type} | config,
        "tokenizer.json": {"pre_tokenizer": {"type": "BertPreTokenizer"}, "model": {"type": "WordPiece"} | pieces},
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": limit},
    }


def sharded(**shards):
    """The files that replace model.safetensors."""
    weight_map = {name: f"{shard}.safetensors" for shard, tensors in shards.items() for name in tensors}
    files = {f"{shard}.safetensors": safetensors(tensors) for shard, tensors in shards.items()}
    return files | {"model.safetensors": None, "model.safetensors.index.json": {"weight_map": weight_map}}


def modules(*entries):
    """modules.json from pairs of a class and a path. A bare class gets its old package."""
    listed = [
        {"type": kind if "." in kind else f"sentence_transformers.models.{kind}", "path": path}
        for kind, path in entries
    ]
    return {"modules.json": listed}


def sentence(*after_pooling):
    files = {"sentence_bert_config.json": {"max_seq_length": 256}, "pool/config.json": {"pooling_mode": "mean"}}
    return plain() | modules(("Transformer", ""), ("Pooling", "pool"), *after_pooling) | files


def dense(path, inputs, outputs, **config):
    tensors = {"linear.weight": values(outputs, inputs), "linear.bias": values(outputs)}
    return {
        f"{path}/config.json": {"in_features": inputs, "out_features": outputs} | config,
        f"{path}/model.safetensors": safetensors(tensors),
    }


def encoded(files):
    """A content of None leaves the file out."""

    def as_bytes(content):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        return text.encode() if isinstance(text, str) else text

    return {name: as_bytes(content) for name, content in files.items() if content is not None}


def write(folder, files):
    for name, content in encoded(files).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def block(name, shape, dtype="fp32", rows=None, columns=None):
    """A slice for the driver. `rows` and `columns` are a first index and a count."""
    height, width = (*shape, 1)[:2]
    return name, dtype, len(shape), height, *(rows or (0, height)), width, *(columns or (0, width))


def run(model, *slices, weights=True, text="", **options):
    words = [" ".join(map(str, one)) for one in slices]
    command = [DRIVER, model, "weights" if weights else "settings", text, *words]
    return subprocess.run(command, capture_output=True, timeout=120, **options)


def load(model, *slices, **options):
    """What the driver prints, with its "notices", and the slices as "tensors"."""
    result = run(model, *slices, **options)
    assert result.returncode == 0, result.stderr.decode()
    line, _, data = result.stdout.partition(b"\n")
    tensors = []
    for _, dtype, dims, _, _, height, _, _, width in slices:
        if dtype != "check":
            array = np.frombuffer(data, narrowed(values(1), dtype).dtype, height * width)
            tensors.append(array.reshape((height, width)[:dims]))
            data = data[array.nbytes :]
    return json.loads(line) | {"notices": result.stderr.decode(), "tensors": tensors}


def refused(model, *slices, saying, **options):
    """Checks that the model fails with one error that has all the given words, and returns it."""
    result = run(model, *slices, **options)
    message = result.stderr.decode()
    assert (result.returncode, message.count("error: ")) == (3, 1), message
    assert [words for words in saying if words not in message] == [], message
    return message


def picked(model, expected):
    return {key: model[key] for key in expected}


def some_blocks(name, shape, seed):
    """The whole, the two corners, an empty share and seeded others, each with the index that selects it."""
    rng = random.Random(seed)

    def ranges(size):
        firsts = [rng.randrange(size) for _ in range(2)]
        return [(0, size), (0, 1), (size - 1, 1), (size, 0)] + [
            (first, rng.randint(1, size - first)) for first in firsts
        ]

    for parts in itertools.product(*map(ranges, shape)):
        dtype = rng.choice(DTYPES)
        yield block(name, shape, dtype, *parts), dtype, tuple(slice(first, first + count) for first, count in parts)


def check_blocks(model, name, whole):
    cases = list(some_blocks(name, whole.shape, name))
    for (asked, dtype, index), got in zip(cases, load(model, *(case[0] for case in cases))["tensors"], strict=True):
        assert np.array_equal(got, narrowed(whole[index], dtype)), asked
