"""Jobs that use every kind of thread. .ci/run gives them a build with ThreadSanitizer, which fails at a race."""

import signal

import pytest
from command import ROOT, attempt, run, write_rows
from corpus import mixed
from jobs.support import EMBED, TOKENIZE, Job, journalled_rows, wait_until

SANITIZER = {"TSAN_OPTIONS": f"halt_on_error=1 suppressions={ROOT}/tests/jobs/thread_suppressions.txt"}
FEW_TOKENS = ["--max-length", 16, "--max-batch-tokens", 32, "--threads", 1]


@pytest.fixture(autouse=True)
def in_a_folder_with_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(4):
        write_rows(tmp_path / f"in/{number}.jsonl", [{"odd": text} for text in [*mixed(60, number), None]])


@pytest.mark.parametrize(
    ("ranks", "options"),
    [
        (None, "--output v.npy"),
        (2, "--output -"),
        (3, "--output out/ --part-rows 25"),
        (4, "--output out/ --tp 2"),
        (2, "--output v.jsonl --pp 2"),
        (2, "--output v.npy --dtype int8"),
    ],
)
def test_a_job_that_stops_at_a_bad_row_and_then_skips_it(ranks, options):
    job = [*EMBED[:-2], *FEW_TOKENS, "--input", "in", "--timeout", 16, *options.split()]
    stopped = attempt(*job, ranks=ranks, env=SANITIZER)
    assert (stopped.returncode, "ThreadSanitizer" in stopped.stderr) == (1, False), stopped.stderr
    assert "244 rows" in run(*job, "--on-error", "skip", "--stats", "stats", ranks=ranks, env=SANITIZER).stderr


def test_many_workers_and_a_signal(tmp_path):
    write_rows(tmp_path / "long.jsonl", mixed(2000) * 20)
    job = [*TOKENIZE, "--threads", 4, "--input", "long.jsonl", "--output", "v.jsonl"]
    with Job(*job, ranks=2, env=SANITIZER) as running:
        wait_until(lambda: journalled_rows("v.jsonl") or running.process.poll() is not None)
        running.process.send_signal(signal.SIGUSR1)
        errors = running.finish()[1]
    assert "ThreadSanitizer" not in errors, errors
    assert "40000 rows" in run(*job, "--overwrite", ranks=2, env=SANITIZER).stderr
