"""Jobs that are watched, stopped and killed."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
from command import BUILD, command_line, environment, run

EMBED = ["embed", "--model", "random:tiny", "--device", "cpu", "--dtype", "fp32"]
TOKENIZE = ["tokenize", "--model", "random:tiny"]
# With one thread, a job keeps its speed on a machine that is busy with other tests.
SMALL_CHUNKS = ["--max-batch-tokens", 256, "--threads", 1]


def fault(**settings):
    """The environment that makes faults.c act."""
    sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    return {"LD_PRELOAD": str(BUILD / "tests/jobs/libjob_faults.so"), "ASAN_OPTIONS": sanitizer, **settings}


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def is_complete(folder):
    manifest = folder / "_manifest.json"
    return manifest.exists() and json.loads(manifest.read_text())["complete"]


def undisturbed(source, *options):
    output = source.parent / "undisturbed.npy"
    run(*EMBED, "--input", source, "--output", output, "--threads", 1, *options)
    vectors = np.load(output)
    for path in output.parent.glob("undisturbed.*"):
        path.unlink()
    return vectors


def assert_same_vectors(got, want):
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-5)


def stats_of(*arguments, folder, **settings):
    run(*arguments, "--stats", folder / "stats.json", **settings)
    return json.loads((folder / "stats.json").read_text())


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.002)
    return result


def journalled_rows(output):
    try:
        lines = Path(f"{output}.partial/journal").read_text().split("\n")
    except FileNotFoundError:
        return 0
    return sum(int(line.split()[0]) for line in lines[2:-1])


def processes(marker):
    """The environments of the live processes that were started with this BD_TEST_JOB, by process id."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            variables = dict(item.partition(b"=")[::2] for item in path.read_bytes().split(b"\0"))
            if variables.get(b"BD_TEST_JOB") == marker.encode():
                found[int(path.parent.name)] = variables
    return found


class Job:
    """A command in the background. Leaving the `with` block kills whatever is left of it."""

    def __init__(self, *arguments, ranks=None, line=None, env=None, **settings):
        self.marker = os.urandom(8).hex()
        variables = environment({"BD_TEST_JOB": self.marker} | (env or {}))
        settings.setdefault("stdin", subprocess.DEVNULL)
        line = line or command_line(*arguments, ranks=ranks)
        self.process = subprocess.Popen(line, env=variables, stderr=subprocess.PIPE, text=True, **settings)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pid in processes(self.marker):
            send(pid, signal.SIGKILL)
        self.process.wait()

    def rank(self, number):
        """Its process id, or None."""
        ranks = {variables.get(b"OMPI_COMM_WORLD_RANK"): pid for pid, variables in processes(self.marker).items()}
        return ranks.get(b"%d" % number)

    def end_input(self, text):
        self.process.stdin.write(text)
        self.process.stdin.close()
        self.process.stdin = None

    def end_lingering_launcher(self):
        """Open MPI 4.1's mpirun now and then hangs on its way out after a signal, when no rank is left to end it."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout=15)
        if processes(self.marker).keys() == {self.process.pid}:
            self.process.kill()

    def finish(self):
        """The exit code and standard error, once every process of the job has ended."""
        errors = self.process.communicate(timeout=120)[1]
        wait_until(lambda: not processes(self.marker))
        return self.process.returncode, errors


def send(pid, number):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)
