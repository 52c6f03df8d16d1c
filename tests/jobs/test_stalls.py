"""Jobs that are held up."""

import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from command import attempt, run, write_rows
from jobs.support import EMBED, SMALL_CHUNKS, TOKENIZE, Job, fault, journalled_rows, send, wait_until


@pytest.mark.parametrize(("output", "path"), [("v.npy", "v.npy"), ("o/", "a.npy"), ("o/", "_manifest.json")])
def test_a_hung_file_system_ends_the_job(tmp_path, output, path):
    job = [*EMBED, "--input", write_rows(tmp_path / "a.jsonl", ["a"]), "--output", output, "--timeout", 1]
    result = attempt(*job, env=fault(HANG_AT=path), cwd=tmp_path, timeout=60)
    assert result.returncode == 1
    assert "a file system has stalled" in result.stderr


def test_long_work_on_files_is_no_stall(tmp_path):
    run(*TOKENIZE, "--text", "a", "--output", tmp_path / "v.jsonl", "--timeout", 1, env=fault(SLOW_AT="v.jsonl"))


def test_a_log_gets_one_line_a_minute(tmp_path):
    """The job's clock runs 60 times as fast."""
    options = ["--input", "-", "--output", tmp_path / "v.npy"]
    with Job(*EMBED, *SMALL_CHUNKS, *options, env=fault(FAST_CLOCK="1"), stdin=subprocess.PIPE) as job:
        start = time.monotonic()
        while journalled_rows(tmp_path / "v.npy") == 0:
            print("a few words\n" * 2000, end="", file=job.process.stdin, flush=True)
        for _ in range(35):
            print("a few words\n" * 500, end="", file=job.process.stdin, flush=True)
            time.sleep(0.1)
        code, errors = job.finish()
    assert code == 0
    assert 2 <= len(re.findall(r"^bert_dist: \d+ rows, \S+ tokens/s$", errors, re.M)) <= time.monotonic() - start


def test_a_frozen_replica_leaves_few_chunks_to_redo(tmp_path):
    """Rank 0 may run only so far ahead of the chunk that rank 1 holds. Each row is a chunk."""
    row, reader_buffer, most_chunks = "a few words " * 256 + "\n", 128 << 10, 4 * 2 * 2
    source, output = tmp_path / "in.txt", tmp_path / "v.npy"
    source.write_text(row * 20_000)
    with Job(*EMBED, *SMALL_CHUNKS, "--input", source, "--output", output, ranks=2) as job:
        wait_until(lambda: journalled_rows(output) > 200)
        process = Path(f"/proc/{job.rank(0)}")
        descriptor = next(path.name for path in (process / "fd").iterdir() if path.resolve() == source)

        def state():
            return int((process / "fdinfo" / descriptor).read_text().split()[1]), journalled_rows(output)

        frozen = job.rank(1)
        while True:  # It may be frozen at a moment when it holds no chunk.
            send(frozen, signal.SIGSTOP)
            time.sleep(0.5)
            rows = state()[1]
            time.sleep(2)
            if state()[1] == rows:
                break
            send(frozen, signal.SIGCONT)
            time.sleep(0.1)
        offset, rows = state()
    assert offset - rows * len(row) <= most_chunks * len(row) + 2 * reader_buffer
