"""Each output format, as numpy, pandas and pyarrow read it."""

import functools
import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command import json_lines, refusal, rows, run, texts, write_rows
from corpus import SENTENCES, mixed
from jobs.support import EMBED, SMALL_CHUNKS, assert_same_vectors, undisturbed

IDS = [2**63 - 1, -(2**63), 9007199254740993]
RECORDS = [
    {"id": key, "text": text, "meta": {"n": [i]}, "unused": 1}
    for i, (key, text) in enumerate(zip(IDS, SENTENCES, strict=False))
]


@functools.cache
def alone(text):
    return rows(*EMBED, "--text", text)[0]["embedding"]


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize(("ranks", "tp", "batch"), [(1, 1, 64), (2, 1, 4096), (4, 1, 200), (4, 2, 1000)])
def test_row_i_belongs_to_record_i(tmp_path, ranks, tp, batch):
    kinds = mixed(40)
    records = [{"id": f"{i:06}", "text": kinds[i * i % 41 % 40]} for i in range(5000)]
    source, output = write_rows(tmp_path / "in.jsonl", records), tmp_path / "out.npy"
    job = [*EMBED, "--input", source, "--output", output, "--tp", tp, "--max-batch-tokens", batch, "--overwrite"]
    run(*job, ranks=ranks)
    assert_same_vectors(np.load(output), np.array([alone(record["text"]) for record in records]))
    ids = json_lines((tmp_path / "out.npy.ids.jsonl").read_text())
    assert [(row["row"], row["id"]) for row in ids] == [(i, f"{i:06}") for i in range(5000)]
    first = output.read_bytes()
    run(*job, ranks=ranks)
    assert output.read_bytes() == first
    assert names(tmp_path) == ["in.jsonl", "out.npy", "out.npy.ids.jsonl"]


def read_back(path):
    """The vectors, and the other fields."""
    if path.suffix == ".npy":
        return np.load(path), json_lines(path.with_name(path.name + ".ids.jsonl").read_text())
    if path.suffix == ".jsonl":
        vectors = np.stack(pd.read_json(path, lines=True, precise_float=True)["embedding"])
        return vectors, [{k: v for k, v in row.items() if k != "embedding"} for row in json_lines(path.read_text())]
    return np.stack(pd.read_parquet(path)["embedding"]), pq.read_table(path).drop_columns(
        ["truncated", "embedding"]
    ).to_pylist()


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("a.npy", "fp32"), ("a.npy", "fp16"), ("a.jsonl", "fp32"), ("a.parquet", "fp32"), ("a.parquet", "fp16")],
)
def test_formats_keep_vectors_ids_and_fields(tmp_path, name, dtype):
    source = write_rows(tmp_path / "in.jsonl", RECORDS)
    run(*EMBED, "--input", source, "--output", tmp_path / name, "--keep-fields", "meta,text", "--output-dtype", dtype)
    vectors, fields = read_back(tmp_path / name)
    want = undisturbed(source)
    np.testing.assert_array_equal(vectors.astype(np.float32), want.astype(np.float16) if dtype == "fp16" else want)
    assert dtype == "fp32" or vectors.dtype == np.float16
    assert fields == [{"row": i} | {key: r[key] for key in ("id", "meta", "text")} for i, r in enumerate(RECORDS)]


@pytest.mark.parametrize("task", ["tokenize", "fill-mask"])
def test_other_tasks_from_and_to_parquet(tmp_path, task):
    pq.write_table(pa.table({"id": IDS, "text": ["a [MASK]", "[MASK] b [MASK]", "[MASK]"]}), tmp_path / "in.parquet")
    job = [task, "--model", "random:tiny", "--input", tmp_path / "in.parquet"]
    run(*job, "--output", tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == [row | {"truncated": False} for row in rows(*job)]


@pytest.mark.parametrize("name", ["out.npy", "out.jsonl", "out.parquet"])
def test_empty_input_gives_an_empty_output(tmp_path, name):
    (tmp_path / "in.txt").touch()
    run(*EMBED, "--input", tmp_path / "in.txt", "--output", tmp_path / name, ranks=2)
    read = {"out.npy": np.load, "out.jsonl": lambda path: path.read_text(), "out.parquet": pq.read_table}[name]
    assert len(read(tmp_path / name)) == 0
    assert names(tmp_path) == ["in.txt", name]


def test_several_inputs_make_one_output(tmp_path):
    (tmp_path / "a.txt").write_text("one\n\nthree")
    (tmp_path / "b.csv").write_text("id,text\n007,four\n")
    got = rows(*EMBED, "--input", tmp_path / "a.txt", tmp_path / "b.csv", "--input", "-", input='{"text": "five"}\n')
    assert [(row["row"], row.get("id")) for row in got] == [(0, None), (1, None), (2, None), (3, "007"), (4, None)]
    assert_same_vectors(
        np.array([row["embedding"] for row in got]), np.array([alone(t) for t in ["one", "", "three", "four", "five"]])
    )


BAD_LINES = [
    b'{"id": 1, "text": "a"}',
    b"{broken",
    b'{"id": 3, "text": null}',
    b'{"text": "\xff"}',
    b'{"text": "\\ud83d"}',
    b'{"id": 6, "text": "b"}',
]


@pytest.mark.parametrize("name", ["out.npy", "out.jsonl", "out.parquet"])
def test_skipped_rows_are_listed_and_shift_nothing(tmp_path, name):
    (tmp_path / "in.jsonl").write_bytes(b"\n".join(BAD_LINES))
    assert (
        "4 skipped" in run(*EMBED, "--input", "in.jsonl", "--output", name, "--on-error", "skip", cwd=tmp_path).stderr
    )
    errors = json_lines((tmp_path / f"{name}.errors.jsonl").read_text())
    assert [(e["row"], e["input_file"], e["input_line"]) for e in errors] == [
        (i, "in.jsonl", i + 1) for i in range(1, 5)
    ]
    assert errors[1]["id"] == 3
    vectors, fields = read_back(tmp_path / name)
    if name == "out.npy":
        assert not vectors[1:5].any()
        assert ["error" in row for row in fields] == [False, True, True, True, True, False]
        vectors, fields = vectors[::5], fields[::5]
    assert_same_vectors(vectors, np.array([alone("a"), alone("b")]))
    assert fields == [{"row": 0, "id": 1}, {"row": 5, "id": 6}]


def test_skipped_rows_of_standard_output_go_to_standard_error(tmp_path):
    (tmp_path / "in.jsonl").write_bytes(b"\n".join(BAD_LINES))
    result = run(*EMBED, "--input", tmp_path / "in.jsonl", "--on-error", "skip")
    assert [row["row"] for row in json_lines(result.stdout)] == [0, 5]
    assert [json.loads(found)["row"] for found in re.findall(r"skipped (\{.*)", result.stderr)] == [1, 2, 3, 4]


def test_nothing_is_replaced_without_overwrite(tmp_path):
    output = tmp_path / "out.npy"
    run(*EMBED, "--input", write_rows(tmp_path / "in.jsonl", RECORDS), "--output", output)
    before = output.read_bytes()
    assert "out.npy already exists" in refusal(*EMBED, *texts("a"), "--output", output, code=2)
    refusal(*EMBED, "--input", "-", "--output", output, "--overwrite", input='{"text": "a"}\n{"text": 1}\n')
    assert output.read_bytes() == before
    output.unlink()
    assert "out.npy.ids.jsonl already exists" in refusal(*EMBED, *texts("a"), "--output", output, code=2)
    run(*EMBED, *texts("a"), "--output", output, "--overwrite")
    assert names(tmp_path) == ["in.jsonl", "out.npy"]


def test_limit_rehearses_and_projects(tmp_path):
    source, output = write_rows(tmp_path / "in.jsonl", SENTENCES * 1000), tmp_path / "out.npy"
    errors = run(*EMBED, *SMALL_CHUNKS, "--input", source, "--output", output, "--limit", 500, ranks=2).stderr
    assert_same_vectors(np.load(output), np.array([alone(text) for text in SENTENCES] * 50))
    assert re.search(r"projected for the whole input: about 10\.0k rows, .* and 3\.8 MB of output", errors)
