"""A folder of Parquet files reads as one table."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command import run, write_rows
from jobs.support import EMBED, TOKENIZE, stats_of

INTEGER, VECTOR = pa.int64(), pa.list_(pa.float32(), 96)
MASKS = pa.list_(pa.list_(pa.struct({"token": pa.string(), "token_id": INTEGER, "score": pa.float64()})))
OWN_COLUMNS = {
    "embed": (EMBED, {"truncated": pa.bool_(), "embedding": VECTOR}),
    "windows": ([*EMBED, "--window", 8], {"start": INTEGER, "end": INTEGER, "embedding": VECTOR}),
    "fill-mask": (["fill-mask", "--model", "random:tiny"], {"masks": MASKS, "truncated": pa.bool_()}),
    "tokenize": (TOKENIZE, {"input_ids": pa.list_(INTEGER), "truncated": pa.bool_()}),
}


def folder_job(folder, inputs, *options):
    for name, records in inputs.items():
        write_rows(folder / f"in/{name}.jsonl", [{"text": "a", **record} for record in records])
    return [*TOKENIZE, "--input", folder / "in", "--output", f"{folder}/out/", "--format", "parquet", *options]


def files(folder):
    return sorted((folder / "out").rglob("*.parquet"))


@pytest.mark.parametrize("texts", [[], ["a [MASK]"]], ids=["no rows", "one row"])
@pytest.mark.parametrize("name", OWN_COLUMNS)
def test_own_columns_have_fixed_types(tmp_path, name, texts):
    job, columns = OWN_COLUMNS[name]
    run(*job, "--input", write_rows(tmp_path / "in.jsonl", texts), "--output", tmp_path / "out.parquet")
    assert pq.read_schema(tmp_path / "out.parquet") == pa.schema({"row": INTEGER, **columns})


def test_no_records_make_no_file(tmp_path):
    bad = {"text": None}
    inputs = {"a": [], "b": [bad], "c": [bad, {"id": 7}]}
    job = folder_job(tmp_path, inputs, "--part-rows", 1, "--on-error", "skip")
    run(*job, ranks=2)
    assert [path.name for path in files(tmp_path)] == ["c.part-00001.parquet"]
    assert pd.read_parquet(tmp_path / "out")["id"].tolist() == [7]
    manifest = json.loads((tmp_path / "out/_manifest.json").read_text())
    assert manifest["complete"]
    errors = tmp_path / "out/_b.parquet.errors.jsonl"
    assert [entry["parts"] for entry in manifest["inputs"][:2]] == [
        [{"records": 0}],
        [{"records": 0, "errors": errors.name, "errors_bytes": errors.stat().st_size}],
    ]
    assert stats_of(*job, folder=tmp_path)["resumed_rows"] == 3


def test_parts_of_one_input_share_a_schema(tmp_path):
    records = [{"note": None, "weight": 1}, {"id": 1, "weight": 2}, {"id": 2**63, "note": "x", "weight": 0.5}]
    run(*folder_job(tmp_path, {"a": records}, "--part-rows", 1, "--keep-fields", "note,weight"))
    first, *others = map(pq.read_schema, files(tmp_path))
    assert others == [first, first]
    got = pq.read_table(tmp_path / "out").select(["id", "note", "weight"]).to_pylist()
    assert got == [{"id": None, "note": None, **record} for record in records]


def test_the_documented_way_to_merge_schemas(tmp_path):
    inputs = {"a": [{"note": None, "weight": 1}], "b": [{"id": "b", "note": "x", "weight": 0.5}]}
    run(*folder_job(tmp_path, inputs, "--keep-fields", "note,weight"))
    schemas = [pq.read_schema(path) for path in files(tmp_path)]
    frame = pd.read_parquet(tmp_path / "out", schema=pa.unify_schemas(schemas, promote_options="permissive"))
    assert frame[["id", "note", "weight"]].fillna("").to_numpy().tolist() == [["", "", 1], ["b", "x", 0.5]]


def test_the_documented_way_to_name_a_type(tmp_path):
    ids = [1, 2**63 + 1, "007"]
    run(*folder_job(tmp_path, {name: [{"id": value}] for name, value in enumerate(ids)}))
    schema = pq.ParquetDataset(tmp_path / "out").schema
    frame = pd.read_parquet(tmp_path / "out", schema=schema.set(1, pa.field("id", pa.string())))
    assert frame["id"].tolist() == [str(value) for value in ids]
