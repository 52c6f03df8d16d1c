"""What we write, pyarrow, pandas and numpy read, and nothing is lost."""

import json
import random
import resource
import signal
import struct

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from parquet.support import INPUT, IO, peak_megabytes, refusal, succeed

DTYPES = {"fp32": np.float32, "fp16": np.float16}
HEADER = b"not a vector"
EXAMPLE = '{"row":0}'
MASK = pa.struct({"token": pa.string(), "token_id": pa.int64(), "score": pa.float64()})
PARSED, SPELLED = object(), object()

# name: values as written, the column's type, and its values: those parsed, their spelling, or a list
COLUMNS = {
    "int64": ([str(-(2**63)), str(2**63 - 1)], pa.int64(), PARSED),
    "uint64": (["0", str(2**64 - 1)], pa.uint64(), PARSED),
    "both signs of 64 bits": (["-1", str(2**63)], pa.string(), SPELLED),
    "65 bits": (["1", str(2**64)], pa.string(), SPELLED),
    "floats": (["1.10", "0.10000000000000001", "5e-324", "-0.0", "1E3", "-Infinity"], pa.float64(), PARSED),
    "floats and integers": (["1", "0.5"], pa.float64(), PARSED),
    "an integer that a float rounds": ([str(2**53 + 1), "0.5"], pa.string(), SPELLED),
    "digits that a float rounds": (["0.12345678901234567890123"], pa.string(), SPELLED),
    "a number that a float flushes": (["1e-400"], pa.string(), SPELLED),
    "strings": (['"007"', '""', r'"a\u0000\n\ud83c\udf75"'], pa.string(), PARSED),
    "booleans": (["true", "false"], pa.bool_(), PARSED),
    "nulls": (["null"], pa.null(), PARSED),
    "mixed scalars": (["1.10", '"a"', "true"], pa.string(), ["1.10", "a", "true"]),
    "input_ids": (["[]", "[101,null,102]"], pa.list_(pa.int64()), PARSED),
    "ids and wider integers": (["[0,9999999]", f"[{2**64 - 1}]"], pa.list_(pa.uint64()), PARSED),
    "ids and strings": (["[0,12]", '["a"]'], pa.string(), SPELLED),
    "empty lists": (["[]"], pa.list_(pa.null()), PARSED),
    "masks": (
        ["[]", '[[{"token":"a","token_id":1,"score":1},{"token":"b","token_id":2,"score":1e-05}],[]]'],
        pa.list_(pa.list_(MASK)),
        PARSED,
    ),
    "missing members": (
        ['{"a":1}', r'{"b\u0000":"x"}'],
        pa.struct({"a": pa.int64(), "b\0": pa.string()}),
        [{"a": 1, "b\0": None}, {"a": None, "b\0": "x"}],
    ),
    "a mixed list": (['[1.10,"a"]'], pa.string(), SPELLED),
    "a mixed member": (['{"a":[1]}', '{"a":{"":2,"c":null}}'], pa.string(), SPELLED),
    "a list or a string": (["[1]", '"[1]"'], pa.string(), SPELLED),
    "empty objects": (["{}"], pa.string(), SPELLED),
    "endless keys": ([f'{{"k{i}":1}}' for i in range(300)], pa.string(), SPELLED),
    "deepest list": (["[" * 16 + "]" * 16], None, PARSED),
    "deep": (["[" * 150 + "]" * 150], pa.string(), SPELLED),
    "ids that are too deep": (["[" * 17 + "1" + "]" * 17], pa.string(), SPELLED),
    "a lone surrogate": ([r'"\ud83c"', '"a"'], pa.string(), SPELLED),
}


def command(folder, lines, vectors=None, output=None):
    """Saves the inputs, and returns the driver's arguments."""
    (folder / "lines").write_text("".join(f"{line}\n" for line in lines))
    words = ["write", output or folder / "out.parquet", folder / "lines", EXAMPLE]
    if vectors is None:
        return words
    (folder / "vectors").write_bytes(HEADER + vectors.tobytes())
    return [*words, folder / "vectors", len(HEADER), vectors.shape[1], f"fp{vectors.itemsize * 8}"]


def write(folder, lines, vectors=None):
    succeed(*command(folder, lines, vectors))
    return folder / "out.parquet"


def numbered(count, key="row"):
    return [f'{{"{key}":{i}}}' for i in range(count)]


def random_vectors(count, width, dtype="fp32"):
    return np.random.default_rng(0).random((count, width), np.float32).astype(DTYPES[dtype])


@pytest.mark.parametrize("name", COLUMNS)
def test_column_types(tmp_path, name):
    values, kind, expected = COLUMNS[name]
    expected = [json.loads(v) for v in values] if expected is PARSED else values if expected is SPELLED else expected
    path = write(tmp_path, ['{"row":0}', '{"v":null}', *(f'{{"v":{value}}}' for value in values)])
    column = pq.read_table(path)["v"]
    assert kind in (None, column.type)
    assert column.to_pylist() == [None, None, *expected]
    assert len(pd.read_parquet(path)) == len(column)


def test_every_double_stays_a_double(tmp_path):
    chance = random.Random(0)
    values = [value for (value,) in struct.iter_unpack("d", chance.randbytes(80_000)) if np.isfinite(value)]
    values += [2.0**power for power in range(-1074, 1024)]
    assert pq.read_table(write(tmp_path, [json.dumps({"v": v}) for v in values]))["v"].to_pylist() == values


def test_the_last_row_group_can_change_a_type(tmp_path):
    path = write(tmp_path, [*numbered(70_000, "id"), '{"id":"last"}'])
    assert pq.read_metadata(path).num_row_groups == 2
    assert pq.read_table(path)["id"].to_pylist() == [*map(str, range(70_000)), "last"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("count", [0, 1, 70_000], ids=["no rows", "one row", "two groups"])
def test_vectors(tmp_path, dtype, count):
    vectors = random_vectors(count, 3, dtype)
    path = write(tmp_path, numbered(count), vectors)
    column = pq.read_table(path)["embedding"]
    assert column.type == pa.list_(pa.from_numpy_dtype(vectors.dtype), 3)
    assert column.combine_chunks().flatten().to_numpy().tobytes() == vectors.tobytes()

    frame = pd.read_parquet(path)
    assert frame["row"].tolist() == list(range(count))
    if count:
        np.testing.assert_array_equal(np.stack(frame["embedding"]), vectors, strict=True)


@pytest.mark.parametrize("scores", [[], [None], [[]], [[1, 0]]], ids=["no rows", "null", "empty", "whole numbers"])
def test_the_example_fixes_a_type(tmp_path, scores):
    succeed(*command(tmp_path, [json.dumps({"scores": value}) for value in scores])[:-1], '{"scores":[0.5]}')
    column = pq.read_table(tmp_path / "out.parquet")["scores"]
    assert (column.type, column.to_pylist()) == (pa.list_(pa.float64()), scores)


def test_vectors_are_stored_plain(tmp_path):
    stored = pq.read_metadata(write(tmp_path, numbered(9), random_vectors(9, 4))).row_group(0).column(1)
    assert (stored.compression, stored.has_dictionary_page) == ("UNCOMPRESSED", False)


def test_an_old_file_is_replaced(tmp_path):
    write(tmp_path, numbered(1000))
    assert pq.read_table(write(tmp_path, [])).shape == (0, 1)


@pytest.mark.parametrize(
    ("lines", "status", "saying"),
    [
        (['{"row":0}', '{"row":'], INPUT, "lines, line 2: not valid JSON"),
        (["[1]"], INPUT, "lines, line 1: not a JSON object"),
        (numbered(3), IO, "vectors ends early"),
    ],
)
def test_bad_rows(tmp_path, lines, status, saying):
    assert saying in refusal(status, *command(tmp_path, lines, random_vectors(2, 4)))


def test_missing_files(tmp_path):
    assert "absent: No such file" in refusal(IO, "write", tmp_path / "out", tmp_path / "absent", EXAMPLE)
    assert "absent/out: No such file" in refusal(IO, *command(tmp_path, [], output=tmp_path / "absent/out"))


def test_a_full_disk(tmp_path):
    message = refusal(IO, *command(tmp_path, numbered(3), output="/dev/full"))
    assert message == "error: cannot write /dev/full: No space left on device"


@pytest.mark.parametrize("missing_bytes", [1, 100, 100_000])
def test_space_that_runs_out_late(tmp_path, missing_bytes):
    inputs = numbered(1000), random_vectors(1000, 64)
    room = write(tmp_path, *inputs).stat().st_size - missing_bytes

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    assert "out.parquet: File too large" in refusal(IO, *command(tmp_path, *inputs), preexec_fn=limit)


def test_memory_does_not_grow_with_the_rows(tmp_path):
    output = tmp_path / "large.parquet"

    def peak(count):
        words = command(tmp_path, numbered(count), np.zeros((0, 384), np.float32), output=output)
        with (tmp_path / "vectors").open("ab") as sparse:
            sparse.truncate(len(HEADER) + count * 384 * 4)
        return peak_megabytes(*words)

    assert peak(400_000) < 1.1 * peak(40_000)
    output.unlink()
