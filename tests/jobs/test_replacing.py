"""Nothing old goes before its replacement is safe, and nothing is complete that was not checked to be."""

import json
import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command import attempt, command_line, environment, json_lines, refusal, run, write_rows
from jobs.support import EMBED, TOKENIZE, contents, fault, is_complete, journalled_rows, stats_of

RECORDS = [{"id": i, "text": f"word {i}", "title": "t"} for i in range(3)]
FOLDER = [*EMBED, "--input", "in", "--output", "out/"]
OUT = Path("out")
BAD_ROW = {"text": None}


@pytest.fixture(autouse=True)
def in_a_folder_with_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        write_rows(Path(f"in/{name}.jsonl"), RECORDS)


def results():
    return {name: data for name, data in contents(OUT).items() if name[0] not in "._"}


@pytest.mark.parametrize("ranks", [None, 2])
@pytest.mark.parametrize("mistake", ["--keep-fields titel", "--keep-fields titel --format parquet"])
def test_a_mistake_beside_overwrite_leaves_a_folder_as_it_was(mistake, ranks):
    run(*FOLDER)
    before = contents(OUT)
    assert "titel" in refusal(*FOLDER, *mistake.split(), "--overwrite", ranks=ranks)
    assert contents(OUT) == before


@pytest.mark.parametrize(("output", "target"), [("v.npy", "v.npy"), ("out/", "out/.a.npy")])
def test_a_mistake_beside_overwrite_leaves_unfinished_work(output, target):
    write_rows(Path("in/a.jsonl"), [*RECORDS * 100, BAD_ROW])
    job = [*EMBED, "--max-batch-tokens", 128, "--input", "in/a.jsonl", "--output", output]
    refusal(*job)
    kept = journalled_rows(target)
    assert "titel" in refusal(*job, "--keep-fields", "titel", "--overwrite")
    assert stats_of(*job, "--on-error", "skip", folder=Path())["resumed_rows"] == kept > 0


def test_a_pipe_that_breaks_off_leaves_unfinished_work():
    job = [*EMBED, "--max-batch-tokens", 128, "--input", "-", "--output", "v.npy", "--overwrite"]
    good = Path("in/a.jsonl").read_text() * 100
    refusal(*job, input=good + json.dumps(BAD_ROW))
    kept = journalled_rows("v.npy")
    assert "remove v.npy.partial" in refusal(*job, input=Path("in/a.jsonl").read_text())
    assert stats_of(*job, input=good, folder=Path())["resumed_rows"] == kept > 0


def test_a_limit_replaces_only_the_results_that_it_reaches():
    run(*FOLDER)
    before = results()
    assert "still holds the earlier job's results of 1 file" in run(*FOLDER, "--limit", 1, "--overwrite").stderr
    assert (results()["b.npy"], len(np.load("out/a.npy")), is_complete(OUT)) == (before["b.npy"], 1, False)
    assert stats_of(*FOLDER, "--overwrite", folder=Path())["resumed_rows"] == 3
    assert (results(), is_complete(OUT)) == (before, True)


def test_a_job_that_fails_halfway_has_replaced_only_what_it_finished():
    run(*FOLDER)
    before = results()
    write_rows(Path("in/b.jsonl"), [*RECORDS, BAD_ROW])
    assert attempt(*FOLDER, "--pooling", "cls", "--overwrite").returncode == 1
    assert [name for name in before if results()[name] != before[name]] == ["a.npy"]
    assert not is_complete(OUT)


def test_a_manifest_is_withdrawn_before_a_file_that_it_lists_goes():
    run(*FOLDER)
    assert attempt(*FOLDER, "--pooling", "cls", "--overwrite", env=fault(KILL_AT="/a.npy.ids.jsonl")).returncode < 0
    assert not is_complete(OUT)


def test_results_in_another_format_go_as_their_replacements_come():
    run(*FOLDER)
    run(*FOLDER, "--format", "parquet", "--overwrite", "--shard", "0/2")
    assert sorted(results()) == ["a.parquet", "b.npy", "b.npy.ids.jsonl"]
    run(*FOLDER, "--format", "parquet", "--overwrite", "--shard", "1/2")
    assert (sorted(results()), is_complete(OUT)) == (["a.parquet", "b.parquet"], True)


@pytest.mark.parametrize("rows", [[], [BAD_ROW]], ids=["empty", "bad"])
def test_another_format_does_not_replace_good_results_with_none(rows):
    run(*FOLDER)
    before = results()
    write_rows(Path("in/b.jsonl"), rows)
    result = attempt(*FOLDER, "--format", "jsonl", "--on-error", "skip", "--overwrite")
    assert (result.returncode, "out/b.npy is left as it was" in result.stderr) == (1, True)
    assert (results()["b.npy"], is_complete(OUT)) == (before["b.npy"], False)


def test_another_format_keeps_modes_and_the_users_own_files():
    run(*FOLDER)
    Path("out/a.npy").write_text("mine")
    Path("out/b.npy").chmod(0o600)
    run(*FOLDER, "--format", "jsonl", "--overwrite")
    assert (sorted(results()), results()["a.npy"]) == (["a.jsonl", "a.npy", "b.jsonl"], b"mine")
    assert Path("out/b.jsonl").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("options", ["--pooling cls", "--pooling cls --overwrite", "--format jsonl --overwrite"])
def test_other_settings_for_only_some_inputs_are_refused(options):
    run(*FOLDER)
    before = contents(OUT)
    message = refusal(*EMBED, "--input", "in/a.jsonl", "--output", "out/", *options.split(), code=2)
    assert "such as out/b.npy, so give all their inputs" in message
    assert contents(OUT) == before


def test_a_new_part_with_a_removed_results_name_stays():
    run(*EMBED, "--input", write_rows(Path("a.part-00000.jsonl"), RECORDS[:2]), "--output", "out/")
    Path("out/a.part-00000.npy").unlink()
    run(*FOLDER, "--part-rows", 2, "--overwrite")
    assert (len(np.load("out/a.part-00000.npy")), is_complete(OUT)) == (2, True)


def test_going_back_to_the_old_settings_does_not_drop_the_new_ones_work():
    write_rows(Path("in/a.jsonl"), [*RECORDS * 100, BAD_ROW])
    run(*FOLDER, "--on-error", "skip")
    refusal(*FOLDER, "--pooling", "cls", "--max-batch-tokens", 128, "--overwrite")
    assert "cannot continue the work in" in refusal(*FOLDER, "--on-error", "skip", code=2)
    assert journalled_rows("out/.a.npy")


@pytest.mark.parametrize("failure", ["FAIL_CLOSE_AT", "FAIL_SYNC_AT", "SHORTEN_AT"])
@pytest.mark.parametrize(
    ("output", "file"),
    [
        ("v.npy", "part-0.vectors"),
        ("v.npy", "part-0.lines"),
        ("v.jsonl", "part-0.lines"),
        ("v.jsonl", "part-0.errors"),
        ("v.parquet", "part-0.parquet"),
        ("out/ --part-rows 2", "part-0.vectors"),
        ("out/", ".partial/.draft-*"),
    ],
)
def test_a_write_that_fails_late_replaces_nothing(output, file, failure):
    def visible():
        return {name: data for name, data in contents(Path()).items() if "partial" not in name and "_man" not in name}

    job = [*EMBED, "--input", "in/a.jsonl", "--output", *output.split(), "--overwrite", "--on-error", "skip"]
    run(*job)
    write_rows(Path("in/a.jsonl"), [*RECORDS, BAD_ROW])
    before = visible()
    message = refusal(*job, env=fault(**{failure: file}))
    assert re.search("were written" if failure == "SHORTEN_AT" else "Disk quota exceeded|error closing file", message)
    assert visible() == before
    assert not is_complete(OUT)
    assert stats_of(*job, folder=Path())["rows"] == 4


@pytest.mark.parametrize("arguments", [[*TOKENIZE, "--text", "a"], ["--help"]])
def test_a_redirected_output_that_fails_to_close(arguments):
    with open("redirected", "w") as file:
        variables = environment(fault(FAIL_CLOSE_AT="/redirected"))
        result = subprocess.run(command_line(*arguments), stdout=file, stderr=subprocess.PIPE, text=True, env=variables)
    assert (result.returncode, result.stderr) == (1, "bert_dist: cannot write standard output: Disk quota exceeded\n")


def test_earlier_stats_outlast_a_failure_to_write_new_ones():
    job = [*TOKENIZE, "--text", "a", "--stats", "stats.json", "--quiet"]
    run(*job)
    before = contents(Path())
    assert "Disk quota exceeded" in refusal(*job, env=fault(FAIL_CLOSE_AT=".draft-*"))
    assert contents(Path()) == before


def test_stats_follow_a_link_and_go_to_a_descriptor():
    Path("link").symlink_to("real")
    run(*TOKENIZE, "--text", "a", "--stats", "link")
    assert json.loads(Path("real").read_text())["rows"] == 1
    assert (
        json.loads(run(*TOKENIZE, "--text", "a", "--output", "v.jsonl", "--stats", "/dev/stdout").stdout)["rows"] == 1
    )


def test_an_output_of_one_file_is_never_missing():
    job = [*TOKENIZE, "--output", "v.jsonl", "--overwrite"]
    run(*job, "--text", "a")
    assert attempt(*job, "--text", "a", "--text", "b", env=fault(KILL_AT="v.jsonl")).returncode < 0
    assert len(json_lines(Path("v.jsonl").read_text())) == 1


def test_a_file_that_was_deleted_among_the_renames_is_made_again():
    job = [*EMBED, "--input", "in", "--output", "v.npy"]
    assert attempt(*job, env=fault(KILL_AT="v.npy")).returncode < 0
    Path("v.npy.ids.jsonl").unlink()
    run(*job)
    assert len(np.load("v.npy")) == len(json_lines(Path("v.npy.ids.jsonl").read_text())) == 6


DAMAGES = {
    "input changed": lambda: write_rows(Path("in/a.jsonl"), RECORDS[::-1]),
    "output deleted": Path("out/a.npy").unlink,
    "side file deleted": Path("out/a.npy.ids.jsonl").unlink,
    "output cut": lambda: os.truncate("out/a.npy", 200),
    "input only touched": Path("in/a.jsonl").touch,
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_the_last_shard_checks_the_others_results(damage):
    run(*FOLDER, "--shard", "0/2")
    DAMAGES[damage]()
    run(*FOLDER, "--shard", "1/2")
    assert is_complete(OUT) == (damage == "input only touched")
    run(*FOLDER, "--shard", "0/2", "--overwrite")
    assert is_complete(OUT)


@pytest.mark.parametrize("path", ["other/a.jsonl", "in/a.jsonl"])
def test_another_file_with_the_same_name_size_and_time_is_done_again(path):
    run(*EMBED, "--input", "in/a.jsonl", "--output", "out/")
    first, before = np.load("out/a.npy"), os.stat("in/a.jsonl")
    os.utime(write_rows(Path(path), RECORDS[::-1]), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "has changed" in refusal(*EMBED, "--input", path, "--output", "out/", code=2)
    run(*EMBED, "--input", path, "--output", "out/", "--overwrite")
    np.testing.assert_allclose(np.load("out/a.npy"), first[::-1], atol=1e-5)


@pytest.mark.parametrize("mode", [0o600, 0o664], ids=oct)
@pytest.mark.parametrize(("output", "options"), [("out/v.npy", ""), ("out/v.parquet", ""), ("out/", "--part-rows 2")])
def test_a_replaced_file_keeps_its_mode_and_passes_it_to_new_ones(output, options, mode):
    def modes():
        return {path.stat().st_mode & 0o777 for path in OUT.glob("[!.]*")}

    OUT.mkdir()
    job = [*EMBED, "--input", "in/a.jsonl", "--output", output, "--stats", "out/stats", "--overwrite"]
    run(*job)
    for path in OUT.glob("[!.]*"):
        path.chmod(mode)
    write_rows(Path("in/a.jsonl"), [*RECORDS * 100, BAD_ROW])
    attempt(*job, "--max-batch-tokens", 128)
    (unfinished,) = OUT.glob("*.partial")
    assert (unfinished.stat().st_mode & 0o077 == 0) == (mode == 0o600)
    run(*job, *options.split(), "--on-error", "skip")
    assert modes() == {mode}


def test_a_replaced_file_keeps_its_owners_and_access_list():
    job = [*TOKENIZE, "--text", "a", "--output", "v.jsonl", "--overwrite"]
    run(*job)
    # The owner, user 77, the group, the mask and others. The mode shows the mask, which the group must not gain.
    entries = [(1, 6, -1), (2, 4, 77), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.chown("v.jsonl", 12, 34)
        os.setxattr("v.jsonl", "system.posix_acl_access", access)
    except OSError:
        pytest.skip("needs root, and a file system with access lists")
    run(*job)
    assert (os.stat("v.jsonl").st_uid, os.stat("v.jsonl").st_gid) == (12, 34)
    assert os.getxattr("v.jsonl", "system.posix_acl_access") == access


@pytest.mark.parametrize("name", ["_d", ".d"])
def test_no_result_has_a_name_that_readers_pass_over(name):
    job = [*TOKENIZE, "--input", shutil.copy("in/a.jsonl", f"{name}.jsonl"), "in/b.jsonl", "--output", "out/"]
    run(*job, "--format", "parquet")
    assert len(pd.read_parquet("out")) == 6
    assert stats_of(*job, "--format", "parquet", folder=Path())["resumed_rows"] == 6
    assert "same output" in refusal(*job, "--input", shutil.copy("in/a.jsonl", f"input{name}.jsonl"), code=2)


@pytest.mark.parametrize("output", ["v.npy", "v.parquet", "out/", "-"])
def test_a_job_that_skips_every_row_fails(output):
    job = [*EMBED, "--input", "in/a.jsonl", "--output", output, "--on-error", "skip"]
    write_rows(Path("in/a.jsonl"), [BAD_ROW] * 2)
    for _ in range(2):
        result = attempt(*job)
        assert (result.returncode, "every row is bad" in result.stderr, "kept" in result.stderr) == (1, True, False)
    assert not is_complete(OUT)
    assert not list(Path().glob("v.*"))


@pytest.mark.parametrize(("output", "file"), [("v.npy", "v.npy"), ("out/", "out/a.npy")])
def test_bad_rows_alone_replace_no_results(output, file):
    job = [*EMBED, "--input", "in/a.jsonl", "--output", output, "--on-error", "skip", "--overwrite"]
    run(*job)
    before = Path(file).read_bytes()
    write_rows(Path("in/a.jsonl"), [BAD_ROW] * 2)
    assert f"{file} is left as it was" in refusal(*job)
    assert Path(file).read_bytes() == before


@pytest.mark.parametrize("output", ["v.npy", "v.jsonl", "v.parquet", "out/"])
def test_an_empty_input_replaces_only_an_empty_result(output):
    file = Path("out/a.npy" if output == "out/" else output)
    job = [*EMBED, "--input", "in/a.jsonl", "--output", output, "--overwrite"]
    run(*job)
    before = file.read_bytes()
    write_rows(Path("in/a.jsonl"), [])
    assert f"has no rows, so {file} is left as it was" in refusal(*job)
    assert file.read_bytes() == before
    assert not list(Path().rglob("*.partial"))
    file.unlink()
    run(*job)
    run(*job, "--pooling", "cls")


def test_an_empty_pipe_replaces_neither_results_nor_unfinished_work():
    job = [*EMBED, "--max-batch-tokens", 128, "--input", "-", "--output", "v.npy", "--overwrite"]
    good = Path("in/a.jsonl").read_text() * 100
    run(*job, input=good)
    assert "v.npy is left as it was" in refusal(*job, input="")
    refusal(*job, "--pooling", "cls", input=good + json.dumps(BAD_ROW))
    kept = journalled_rows("v.npy")
    assert "v.npy.partial is left as it was" in refusal(*job, input="")
    assert len(np.load("v.npy")) == 300
    assert journalled_rows("v.npy") == kept > 0


def test_only_old_drafts_are_cleared_away():
    run(*FOLDER)
    old, young, users = (OUT / f".draft-{ending}" for ending in ("0" * 16, "1" * 16, "of my paper"))
    for path in (old, young, users):
        path.touch()
    for path in (old, users):
        os.utime(path, (1, 1))
    run(*FOLDER)
    assert set(OUT.glob(".draft-*")) == {young, users}
