"""Several jobs on one output, with locks that reach them all and with locks that are local to a host."""

import contextlib
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command import run, write_rows
from corpus import mixed
from jobs.support import EMBED, SMALL_CHUNKS, Job, assert_same_vectors, fault, is_complete, undisturbed, wait_until

FOLDER = [*EMBED, *SMALL_CHUNKS, "--input", "in", "--output", "out/"]
OUT, HELD = Path("out"), Path("held")
LOCKS = pytest.mark.parametrize("locks", [{}, {"LOCAL_FLOCK": "1"}], ids=["flock", "localflock"])


@pytest.fixture(autouse=True)
def in_a_folder_with_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(6):
        write_rows(Path(f"in/{number}.jsonl"), [text[:50] for text in mixed(20, number)])


def exit_codes(jobs):
    with contextlib.ExitStack() as stack:
        return [job.finish() for job in [stack.enter_context(job) for job in jobs]]


def assert_clean_and_complete():
    assert is_complete(OUT)
    results = [name for i in range(6) for name in (f"{i}.npy", f".{i}.npy.receipt")]
    assert {path.name for path in OUT.iterdir()} == {*results, "_manifest.json", ".job", ".lock", ".running"}
    got = np.concatenate([np.load(OUT / f"{number}.npy") for number in range(6)])
    assert_same_vectors(got, undisturbed(Path("in")))


@pytest.mark.parametrize("moment", ["while it writes", "as it renames"])
@pytest.mark.parametrize("rival", ["after rm -r", "under localflock"])
def test_a_job_publishes_only_what_it_wrote(rival, moment):
    piped = [*EMBED, "--input", "-", "--output", "v.npy"]
    # Under localflock the second job finishes the renames, so the first's whole file is published, and then replaced.
    second_options = ["--pooling", "cls", "--overwrite"]
    locks = {"LOCAL_FLOCK": "1"} if rival == "under localflock" else {}
    with Job(*piped, stdin=subprocess.PIPE, env=fault(HOLD_AT="v.npy")) as first:
        wait_until(Path("v.npy.partial/part-0.vectors").exists)
        if moment == "as it renames":
            first.end_input("one\n")
            wait_until(HELD.exists)
        if not locks:
            shutil.rmtree("v.npy.partial", ignore_errors=True)  # On FUSE, the open files keep the folder there.
        with Job(*piped, *second_options, stdin=subprocess.PIPE, env=fault(**locks)) as second:
            journal = Path("v.npy.partial/journal")
            wait_until(lambda: journal.exists() and "cls" in journal.read_text())
            wait_until(Path("v.npy.partial/part-0.vectors").exists)
            if moment == "as it renames":
                HELD.rmdir()
            else:
                first.end_input("one\n")
            code, errors = first.finish()
            assert (code, "was removed, or taken over by another job" in errors) == (1, True), errors
            assert not Path("v.npy").exists() or len(np.load("v.npy")) == 1
            second.end_input("two\nthree\n")
            assert second.finish()[0] == 0
    assert_same_vectors(
        np.load("v.npy"), undisturbed(write_rows(Path("x.jsonl"), ["two", "three"]), "--pooling", "cls")
    )


@LOCKS
def test_six_shards_at_once(locks):
    ends = exit_codes([Job(*FOLDER, "--shard", f"{shard}/6", env=fault(**locks)) for shard in range(6)])
    assert [code for code, _ in ends] == [0] * 6, ends
    assert_clean_and_complete()


@LOCKS
def test_three_equal_jobs_at_once(locks):
    """One may fail, since another has the file that it wants."""
    ends = exit_codes([Job(*FOLDER, env=fault(**locks)) for _ in range(3)])
    assert {code for code, _ in ends} <= {0, 1}, ends
    if all(code for code, _ in ends):
        run(*FOLDER)
    assert_clean_and_complete()


@pytest.mark.parametrize("leftover", [None, "journal", "part-0.vectors"])
def test_what_a_displaced_rival_leaves_beside_finished_results_is_swept(leftover):
    with Job(*FOLDER, env=fault(HOLD_AT="5.npy")) as job:
        wait_until(HELD.exists)
        wait_until(lambda: (OUT / ".0.npy.receipt").exists() and not (OUT / ".0.npy.partial").exists())
        (OUT / ".0.npy.partial").mkdir()
        if leftover:
            (OUT / ".0.npy.partial" / leftover).touch()
        HELD.rmdir()
        assert job.finish()[0] == 0
    assert_clean_and_complete()


def test_a_late_manifest_does_not_undo_a_newer_one():
    """The first job lists the folder while it is empty, and renames its list after the second has succeeded."""
    with Job(*FOLDER, "--shard", "0/6", env=fault(HOLD_AT="_manifest.json")) as first:
        wait_until(HELD.exists)
        run(*FOLDER, env=fault(LOCAL_FLOCK="1"))
        HELD.rmdir()
        assert first.finish()[0] == 0
    assert_clean_and_complete()


def test_a_job_that_fails_leaves_a_complete_folder_complete():
    """It has begun before the other, and ends after it."""
    with Job(*FOLDER, env=fault(HOLD_AT="_manifest.json")) as stopped:
        wait_until(HELD.exists)
        run(*FOLDER, env=fault(LOCAL_FLOCK="1"))
        stopped.process.send_signal(signal.SIGUSR1)
        HELD.rmdir()
        assert stopped.finish() == (1, "bert_dist: stopped by SIGUSR1\n")
    assert_clean_and_complete()
