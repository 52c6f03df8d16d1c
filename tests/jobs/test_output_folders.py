"""folder/ as the output."""

import gzip
import itertools
import json
import os
import shutil
import signal

import faiss
import numpy as np
import pandas as pd
import pytest
from command import MINILM, attempt, json_lines, refusal, rows, run, texts, write_rows
from corpus import SENTENCES, mixed
from jobs.support import (
    EMBED,
    SMALL_CHUNKS,
    Job,
    assert_same_vectors,
    contents,
    fault,
    stats_of,
    undisturbed,
    wait_until,
)

SIZES = {"a.jsonl": 7, "deep/er/b.v2.jsonl": 1100, "deep/c.jsonl": 0, "d.jsonl": 400, "e.jsonl": 30}
ROWS = sum(SIZES.values())


@pytest.fixture
def job(tmp_path):
    for seed, (name, size) in enumerate(SIZES.items()):
        write_rows(tmp_path / "in" / name, [{"id": f"{name}:{i}", "text": t} for i, t in enumerate(mixed(size, seed))])
    return [*EMBED, *SMALL_CHUNKS, "--input", tmp_path / "in", "--output", f"{tmp_path}/out/", "--part-rows", 400]


def manifest(folder):
    return json.loads((folder / "out/_manifest.json").read_text())


def outputs(folder):
    """Each vector file, with its inode and time."""
    files = (path for path in (folder / "out").rglob("*.npy"))
    return {str(path.relative_to(folder / "out")): (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}


def assert_mirrors_input(folder):
    assert manifest(folder)["complete"]
    inputs = {entry["input"]: entry for entry in manifest(folder)["inputs"]}
    assert set(inputs) == {str(path.relative_to(folder / "in")) for path in (folder / "in").rglob("*.jsonl")}
    assert set(outputs(folder)) == {part["path"] for entry in inputs.values() for part in entry["parts"]}
    assert not list((folder / "out").rglob("*.partial"))
    for name, entry in inputs.items():
        vectors = np.concatenate([np.load(folder / "out" / part["path"]) for part in entry["parts"]])
        assert_same_vectors(vectors, undisturbed(folder / "in" / name))
        ids = [
            row
            for part in entry["parts"]
            if "ids" in part
            for row in json_lines((folder / "out" / part["ids"]).read_text())
        ]
        want = [(i, r["id"]) for i, r in enumerate(json_lines((folder / "in" / name).read_text()))]
        assert [(row["row"], row["id"]) for row in ids] == want


@pytest.mark.parametrize(("ranks", "tp"), [(1, 1), (3, 1), (4, 2), (7, 1)])
def test_outputs_mirror_inputs_and_large_files_become_parts(tmp_path, job, ranks, tp):
    assert stats_of(*job, "--tp", tp, ranks=ranks, folder=tmp_path)["rows"] == ROWS
    parts = [f"deep/er/b.v2.part-0000{i}.npy" for i in range(3)]
    assert sorted(outputs(tmp_path)) == ["a.npy", "d.npy", "deep/c.npy", *parts, "e.npy"]
    assert_mirrors_input(tmp_path)


def test_many_files_need_no_single_reader(tmp_path):
    sources = [write_rows(tmp_path / f"in/{i}.jsonl", mixed(500, i)) for i in range(6)]
    stats = stats_of(*EMBED, "--input", tmp_path / "in", "--output", f"{tmp_path}/out/", ranks=3, folder=tmp_path)
    read = [rank["read_bytes"] for rank in stats["ranks"]]
    assert min(read) > 0
    assert sum(read) == sum(source.stat().st_size for source in sources)


def test_a_rerun_does_only_new_and_missing_files(tmp_path, job):
    run(*job, ranks=2)
    before = outputs(tmp_path)
    write_rows(tmp_path / "in/deep/new.jsonl", [{"id": 1, "text": "new"}])
    (tmp_path / "out/a.npy").unlink()
    os.utime(tmp_path / "in/d.jsonl", (1, 1))
    stats = stats_of(*job, ranks=3, folder=tmp_path)
    assert (stats["rows"], stats["resumed_rows"]) == (ROWS + 1, ROWS - SIZES["a.jsonl"])
    assert {name for name, stamp in outputs(tmp_path).items() if stamp != before.get(name)} == {"a.npy", "deep/new.npy"}
    assert_mirrors_input(tmp_path)


def test_a_changed_file_is_refused_or_redone_alone(tmp_path, job):
    run(*job)
    write_rows(tmp_path / "in/deep/er/b.v2.jsonl", [{"id": 1, "text": "shorter"}])
    assert "b.v2.jsonl has changed" in refusal(*job, code=2)
    assert not manifest(tmp_path)["complete"]
    assert stats_of(*job, "--overwrite", folder=tmp_path)["resumed_rows"] == ROWS - 1100
    assert_mirrors_input(tmp_path)


def test_another_model_is_never_mixed_in(tmp_path, job):
    run(*job, "--pooling", "cls")
    (tmp_path / "in/e.jsonl").unlink()
    (tmp_path / "out/notes.txt").write_text("mine")
    assert "holds another job's results: pooling was" in refusal(*job, code=2)
    assert "out/e.npy" in refusal(*job, "--overwrite", code=2)
    (tmp_path / "out/e.npy").unlink()
    assert stats_of(*job, "--overwrite", folder=tmp_path)["resumed_rows"] == 0
    assert not list((tmp_path / "out").glob("*e.npy*"))
    assert_mirrors_input(tmp_path)
    assert (tmp_path / "out/notes.txt").read_text() == "mine"


def test_a_running_job_keeps_other_settings_out(tmp_path, job):
    with Job(*job, env=fault(HANG_AT="moves")) as first:
        wait_until(lambda: list((tmp_path / "out").glob(".*.partial/.draft-*")))
        assert "another job is writing" in refusal(*job, "--pooling", "cls", "--shard", "1/2", "--overwrite")
        run(*job, "--shard", "4/5")
        first.process.send_signal(signal.SIGKILL)


def test_another_jobs_late_files_are_not_mixed_in(tmp_path, job):
    attempt(*job, "--pooling", "cls", "--shard", "0/5", env=fault(KILL_AT="a.npy"))
    assert "from a job with other settings" in attempt(*job).stderr
    assert not manifest(tmp_path)["complete"]
    assert "a.jsonl" not in [entry["input"] for entry in manifest(tmp_path)["inputs"]]
    run(*job, "--overwrite")
    assert_mirrors_input(tmp_path)


def test_results_below_a_link_are_listed(tmp_path, job):
    for name in ("out", "big"):
        (tmp_path / name).mkdir()
    (tmp_path / "out/deep").symlink_to(tmp_path / "big")
    run(*job)
    assert {entry["input"] for entry in manifest(tmp_path)["inputs"]} == set(SIZES)


def test_another_jobs_folder_within_the_output_is_refused(tmp_path, job):
    run(*EMBED, "--input", tmp_path / "in/a.jsonl", "--output", f"{tmp_path}/out/deep/")
    assert "out/deep, which is another job's output folder" in refusal(*job, "--overwrite", code=2)


def test_results_that_vanish_fail_the_job(tmp_path, job):
    with Job(*job, env=fault(SLOW_AT="e.npy")) as running:
        wait_until((tmp_path / "out/.a.npy.receipt").exists)
        (tmp_path / "out/.a.npy.receipt").unlink()
        code, errors = running.finish()
    assert code == 1
    assert "a.jsonl are not in" in errors
    assert not manifest(tmp_path)["complete"]


def test_a_renamed_input_is_listed_once(tmp_path, job):
    run(*job)
    (tmp_path / "in/a.jsonl").rename(tmp_path / "in/z.jsonl")
    assert "1 file that this command does not read, such as a.jsonl" in run(*job).stderr
    assert sum(entry["rows"] for entry in manifest(tmp_path)["inputs"]) == ROWS


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda out: os.truncate(out / "a.npy", 200), "and now has 200"),
        (lambda out: (out / "a.npy.ids.jsonl").unlink(), "is gone"),
    ],
    ids=["cut", "no side file"],
)
def test_a_damaged_output_needs_overwrite(tmp_path, job, damage, words):
    run(*job)
    damage(tmp_path / "out")
    before = outputs(tmp_path)
    assert words in refusal(*job, code=2)
    assert outputs(tmp_path) == before
    assert stats_of(*job, "--overwrite", folder=tmp_path)["resumed_rows"] == ROWS - SIZES["a.jsonl"]
    assert_mirrors_input(tmp_path)


def test_a_kill_at_each_step_of_replacing_a_changed_input(tmp_path):
    job = [*EMBED, "--input", "in", "--output", "out/", "--part-rows", 2, "--overwrite"]
    write_rows(tmp_path / "in/a.jsonl", [{"id": i, "text": "old"} for i in range(3)])
    run(*job, cwd=tmp_path)
    shutil.copytree(tmp_path / "out", tmp_path / "old")
    write_rows(tmp_path / "in/a.jsonl", [{"id": 7, "text": "new"}])
    run(*job, cwd=tmp_path)
    old, new = contents(tmp_path / "old"), contents(tmp_path / "out")
    for step in itertools.count(1):
        shutil.rmtree(tmp_path / "out")
        shutil.copytree(tmp_path / "old", tmp_path / "out")
        if attempt(*job, cwd=tmp_path, env=fault(KILL_AT_STEP=str(step))).returncode == 0:
            break
        left = contents(tmp_path / "out")
        has_old = all(left.get(name) == old[name] for name in old if name != "_manifest.json")
        assert has_old or ".a.npy.partial/moves" in left or left["a.npy"] == new["a.npy"], step
        assert has_old or not manifest(tmp_path)["complete"], step
        run(*job, cwd=tmp_path)
        assert {name: data for name, data in contents(tmp_path / "out").items() if name[:7] != ".draft-"} == new, step
    assert step > 8


def test_every_replicas_notices_are_shown_once(tmp_path):
    for number in range(6):
        write_rows(tmp_path / f"in/{number}.jsonl", [{"odd": text} for text in mixed(200)] + [{"odd": None}])
    job = [*EMBED, *SMALL_CHUNKS, "--input", tmp_path / "in", "--output", f"{tmp_path}/out/"]
    for number in range(6):
        attempt(*job, "--shard", f"{number}/6")
    errors = run(*job, "--on-error", "skip", ranks=3).stderr
    assert (errors.count("continuing"), errors.count('the text is "odd"')) == (6, 1)


def test_a_file_of_the_users_is_not_replaced(tmp_path, job):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/a.npy").write_text("mine")
    assert "a.npy already exists" in refusal(*job, code=2)
    assert (tmp_path / "out/a.npy").read_text() == "mine"


def test_a_bad_row_stops_all_replicas_and_keeps_their_work(tmp_path, job):
    source = tmp_path / "in/deep/er/b.v2.jsonl"
    good = source.read_text()
    source.write_text(good + "{broken\n")
    assert "b.v2.jsonl:1101: " in refusal(*job, ranks=3)
    assert not manifest(tmp_path)["complete"]
    source.write_text(good)
    assert stats_of(*job, ranks=2, folder=tmp_path)["resumed_rows"] > 1000
    assert_mirrors_input(tmp_path)


def test_independent_shards_fill_one_folder(tmp_path, job):
    run(*job, "--shard", "0/3")
    assert sorted(entry["input"] for entry in manifest(tmp_path)["inputs"]) == ["a.jsonl", "deep/er/b.v2.jsonl"]
    assert not manifest(tmp_path)["complete"]
    with Job(*job, "--shard", "1/3", ranks=2) as second, Job(*job, "--shard", "2/3") as third:
        assert second.finish()[0] == third.finish()[0] == 0
    assert_mirrors_input(tmp_path)


def test_limit_takes_the_first_rows_of_all_files(tmp_path, job):
    run(*job, "--limit", 20, ranks=2)
    assert {entry["input"]: entry["rows"] for entry in manifest(tmp_path)["inputs"]} == {"a.jsonl": 7, "d.jsonl": 13}
    assert not manifest(tmp_path)["complete"]
    os.utime(tmp_path / "in/d.jsonl", (1, 1))
    assert stats_of(*job, "--limit", 20, folder=tmp_path)["resumed_rows"] == 20
    assert "limit was 20" in refusal(*job, code=2)


def test_inputs_that_would_share_an_output(tmp_path, job):
    (tmp_path / "in/a.txt.gz").write_bytes(gzip.compress(b"text"))
    assert "would have the same output" in refusal(*job, code=2)


def test_an_output_inside_the_input_is_not_read(tmp_path, job):
    arguments = [*job, "--output", f"{tmp_path}/in/out/", "--format", "jsonl"]
    run(*arguments)
    assert stats_of(*arguments, folder=tmp_path)["rows"] == ROWS


def test_pandas_reads_a_parquet_folder_whole(tmp_path, job):
    with (tmp_path / "in/a.jsonl").open("a") as file:
        file.write("{broken\n")
    write_rows(tmp_path / "in/0 empty.jsonl", [])
    run(*job, "--format", "parquet", "--on-error", "skip", ranks=2)
    table = pd.read_parquet(tmp_path / "out")
    assert sorted(table["id"]) == sorted(f"{name}:{i}" for name, size in SIZES.items() for i in range(size))
    assert np.stack(table["embedding"]).shape == (ROWS, 96)


def test_faiss_retrieves_the_right_ids(tmp_path):
    for name, first in [("x.jsonl", 0), ("sub/y.jsonl", 2)]:
        write_rows(tmp_path / "in" / name, [{"id": 2**62 + i, "text": SENTENCES[i]} for i in (first, first + 1)])
    run("embed", "--model", MINILM, "--input", tmp_path / "in", "--output", f"{tmp_path}/out/", ranks=2)
    index = faiss.IndexIDMap(faiss.IndexFlatIP(384))
    for entry in manifest(tmp_path)["inputs"]:
        for part in entry["parts"]:
            ids = pd.read_json(tmp_path / "out" / part["ids"], lines=True, dtype=False)["id"].to_numpy()
            index.add_with_ids(np.load(tmp_path / "out" / part["path"]), ids)
    queries = rows("embed", "--model", MINILM, *texts("a sleepy kitten", "stock prices", "a recipe", "rail timetable"))
    found = index.search(np.array([row["embedding"] for row in queries], np.float32), 1)[1]
    assert found[:, 0].tolist() == [2**62 + i for i in range(4)]
