"""What a job costs besides its model: reading and dispatch, and a replica that is slower than the others."""

import argparse
import os
import signal
import sys
import time
from pathlib import Path

from common import scratch_folder, time_job

SLOWDOWN = 4
PERIOD_SECONDS = 0.02


def write_copies(path: Path, content: bytes, megabytes: int) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content * (megabytes * 10**6 // len(content) + 1))


def time_dispatch(passages: Path, folder: Path) -> None:
    """Rows are cut to 3 tokens and no model runs, so what is left is reading, handing out, parsing and writing."""
    for number in range(8):
        write_copies(folder / "in" / f"{number}.jsonl", passages.read_bytes(), 125)
    megabytes = sum(path.stat().st_size for path in (folder / "in").iterdir()) / 1e6
    job = ["tokenize", "--model", "random:tiny", "--max-length", 3, "--input", folder / "in"]
    for ranks, output in [(1, "one.jsonl"), (8, "eight.jsonl"), (2, "many/")]:
        timing = time_job([*job, "--output", f"{folder}/{output}"], ranks)
        shares = [rank["seconds"]["tokenize"] for rank in timing.stats["ranks"]]
        print(
            f"-np {ranks} to {output}: {megabytes / timing.seconds:,.0f} MB/s of {megabytes:,.0f} MB; "
            f"bytes read by rank: {[rank['read_bytes'] for rank in timing.stats['ranks']]}, "
            f"seconds of parsing: {[round(share, 2) for share in shares]}"
        )


def time_slow_replica(passages: Path, folder: Path, model: str) -> None:
    job = [
        "embed",
        "--model",
        model,
        "--device",
        "cpu",
        "--threads",
        1,
        "--input",
        passages,
        "--output",
        folder / "out.npy",
    ]
    even = time_job(job, 2).seconds
    slowed = time_job(job, 2, prefix=[sys.executable, __file__, "--as-rank"]).seconds
    ideal = even * 2 / (1 + 1 / SLOWDOWN)
    print(
        f"two replicas: {even:.2f} s; one slowed {SLOWDOWN}x: {slowed:.2f} s, "
        f"{slowed / ideal:.3f} of the ideal {ideal:.2f} s"
    )


def run_as_rank(command: list[str]) -> None:
    """Rank 1 is frozen for all but a part of every period."""
    if os.environ["OMPI_COMM_WORLD_RANK"] != "1":
        os.execv(command[0], command)
    child = os.spawnv(os.P_NOWAIT, command[0], command)
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        for number, share in [(signal.SIGSTOP, 1 - 1 / SLOWDOWN), (signal.SIGCONT, 1 / SLOWDOWN)]:
            os.kill(child, number)
            time.sleep(PERIOD_SECONDS * share)
    sys.exit(os.waitstatus_to_exitcode(ended[1]))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--as-rank"]:
        run_as_rank(sys.argv[2:])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("passages", type=Path, help="a few megabytes of JSON lines")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    options = parser.parse_args()
    with scratch_folder() as scratch:
        time_dispatch(options.passages, scratch)
        time_slow_replica(options.passages, scratch, options.model)
