"""What a release stored, later ones continue. The samples are never made again once their version is released.

stored/1/ was made in that folder, which held only in.jsonl, by:

    job="bert_dist embed --model random:tiny --device cpu --dtype fp32 --dimensions 8 --max-batch-tokens 8"
    $job --input in.jsonl --output finished/ --part-rows 4 --on-error skip
    $job --input in.jsonl --output unfinished.npy    # stops at the bad row
    $job --input in.jsonl --output renaming.npy --on-error skip    # killed by faults.c, with KILL_AT=renaming.npy
    cp in.jsonl _in.jsonl; $job --input _in.jsonl --output underscored/ --format jsonl --on-error skip; rm _in.jsonl
    for output in cut.npy cut.jsonl "cut/ --format parquet --part-rows 2"; do
      $job --input in.jsonl --max-length 3 --output $output    # stops at the bad row
    done
    tag="bert_dist tag --model TAGGER --device cpu --dtype fp32 --max-length 3 --max-batch-tokens 8"  # see write_tagger
    $tag --input in.jsonl --output tagged/ --on-error skip
    $tag --input in.jsonl --output tagged.jsonl    # stops at the bad row
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from command import json_lines, refusal, run
from jobs.models import write_model
from jobs.support import EMBED, assert_same_vectors, contents, stats_of, undisturbed

OPTIONS = ["--dimensions", 8, "--on-error", "skip"]
IDS = list("abcdef")


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).parent / "stored/1", tmp_path / "stored")


def rerun(stored, output, *options):
    job = [*EMBED, *OPTIONS, "--input", "in.jsonl", "--output", output, *options]
    return stats_of(*job, folder=stored, cwd=stored)["resumed_rows"]


def test_an_unfinished_output_is_continued(stored):
    assert rerun(stored, "unfinished.npy") == 4
    assert_same_vectors(np.load(stored / "unfinished.npy"), undisturbed(stored / "in.jsonl", *OPTIONS))
    assert [row["id"] for row in json_lines((stored / "unfinished.npy.ids.jsonl").read_text())] == IDS


@pytest.mark.parametrize("output", ["cut.npy", "cut.jsonl", "cut/ --format parquet --part-rows 2"])
def test_rows_that_were_cut_get_their_marks(stored, output):
    def records(name):
        if name.endswith("/"):
            return pq.read_table(stored / name).drop_columns("embedding").to_pylist()
        lines = json_lines((stored / name.replace(".npy", ".npy.ids.jsonl")).read_text())
        return [{key: value for key, value in line.items() if key != "embedding"} for line in lines]

    name, *options = [*output.split(), "--max-length", 3]
    assert rerun(stored, name, *options) == 4
    assert rerun(stored, f"new-{name}", *options) == 0
    assert records(name) == records(f"new-{name}")
    assert {bool(record.get("truncated")) for record in records(name)[:4]} == {False, True}


def write_tagger(folder):
    config = write_model(folder, labels=2) / "config.json"
    config.write_text(config.read_text().replace("ForSequence", "ForToken"))
    return folder


@pytest.mark.parametrize("output", ["tagged/", "tagged.jsonl"])
def test_entities_that_were_sought_in_cut_rows_do_not_count_as_done(stored, output):
    job = ["tag", "--model", write_tagger(stored / "model"), *EMBED[3:], "--max-length", 3, "--on-error", "skip"]
    job += ["--input", "in.jsonl", "--output", output]
    assert "0.2.0 cut long rows that are now read whole" in refusal(*job, cwd=stored, code=2)
    assert stats_of(*job, "--overwrite", folder=stored, cwd=stored)["resumed_rows"] == 0


def test_renames_that_were_cut_short_are_finished(stored):
    vectors = (stored / "renaming.npy.partial/part-0.vectors").read_bytes()
    assert rerun(stored, "renaming.npy") == len(IDS)
    assert (stored / "renaming.npy").read_bytes() == vectors
    assert not (stored / "renaming.npy.partial").exists()


def test_a_result_that_readers_passed_over_gets_another_name(stored):
    shutil.copy(stored / "in.jsonl", stored / "_in.jsonl")
    run(*EMBED, *OPTIONS, "--input", "_in.jsonl", "--output", "underscored/", "--format", "jsonl", cwd=stored)
    names = {path.name for path in (stored / "underscored").glob("*.jsonl")}
    assert names == {"input_in.jsonl", "_input_in.jsonl.errors.jsonl"}


def but_for_stamps(files):
    """A rerun that has found the input unchanged gives its receipt the present stamp."""
    return {name: re.sub(rb'"stamp":"[^"]*"', b"", data) for name, data in files.items()}


def test_a_finished_folder_is_whole(stored):
    folder = stored / "finished"
    before = contents(folder)
    assert rerun(stored, "finished/", "--part-rows", 4) == len(IDS)
    assert but_for_stamps(contents(folder)) == but_for_stamps(before)
    assert f'"stamp":"171:{(stored / "in.jsonl").stat().st_mtime_ns}:' in (folder / ".in.npy.receipt").read_text()
    (source,) = json.loads(before["_manifest.json"])["inputs"]
    vectors = np.concatenate([np.load(folder / part["path"]) for part in source["parts"]])
    assert_same_vectors(vectors, undisturbed(stored / "in.jsonl", *OPTIONS))
    assert [row["id"] for part in source["parts"] for row in json_lines((folder / part["ids"]).read_text())] == IDS
