"""Jobs that end early, and the same command again."""

import contextlib
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from command import command_line, json_lines, refusal, run, write_rows
from corpus import mixed
from jobs.models import write_model
from jobs.support import (
    EMBED,
    SMALL_CHUNKS,
    Job,
    assert_same_vectors,
    journalled_rows,
    send,
    stats_of,
    undisturbed,
    wait_until,
)

RECORDS = [{"id": i, "text": f"{i} {text}"} for i, text in enumerate(mixed(12000))]
FEW = RECORDS[:600]
BAD_ROW = {"text": None}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    source = write_rows(tmp_path_factory.mktemp("corpus") / "in.jsonl", RECORDS)
    return source, undisturbed(source)


def assert_whole(output, want):
    assert_same_vectors(np.load(output), want)
    ids = json_lines(Path(f"{output}.ids.jsonl").read_text())
    assert [(row["row"], row["id"]) for row in ids] == [(i, i) for i in range(len(want))]


def kill_at_random(rng, arguments, rows_done):
    """Runs the job until it ends or is killed, and gives its exit code."""
    ranks, tp = rng.choice([(1, 1), (2, 1), (2, 2), (3, 1)])
    before, goal = rows_done(), rng.choice([0, 1, 300, 1000])
    with Job(*arguments, "--tp", tp, ranks=ranks, env={"OMPI_MCA_odls_base_sigkill_timeout": "0"}) as job:
        wait_until(lambda: job.process.poll() is not None or rows_done() >= before + goal)
        time.sleep(rng.uniform(0, 0.05 if goal else 0.2))
        victim = rng.choice([job.rank(0), job.rank(ranks - 1), None]) or job.process.pid
        if job.process.poll() is None:
            send(victim, rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
        job.end_lingering_launcher()
        code, errors = job.finish()
    assert "damaged" not in errors
    assert code != 2, errors
    assert rows_done() >= before
    return code


def test_25_kills_of_a_job_with_one_output(tmp_path, corpus):
    rng, output = random.Random(1), tmp_path / "out.npy"
    arguments = [*EMBED, *SMALL_CHUNKS, "--input", corpus[0], "--output", output]
    kills = 0
    while kills < 25:
        code = kill_at_random(rng, arguments, lambda: len(RECORDS) if output.exists() else journalled_rows(output))
        kills += code != 0
        assert code != 0 or output.exists()
        if output.exists():
            assert_whole(output, corpus[1])
            shutil.rmtree(tmp_path)
            tmp_path.mkdir()
    kept = journalled_rows(output)
    assert stats_of(*arguments, folder=tmp_path, ranks=4)["resumed_rows"] == kept
    assert_whole(output, corpus[1])


def test_25_kills_of_a_job_with_a_folder(tmp_path, corpus):
    rng, output, want = random.Random(2), tmp_path / "out", corpus[1].copy()
    for number in range(8):
        records = RECORDS[1500 * number :][:1500]
        write_rows(tmp_path / f"in/{number}.jsonl", [*records[:700], records[700] | BAD_ROW, *records[701:]])
    want[700::1500] = 0
    arguments = [*EMBED, *SMALL_CHUNKS, "--input", tmp_path / "in", "--output", f"{output}/", "--part-rows", 400]
    arguments += ["--on-error", "skip"]

    def rows_done():
        return sum(
            1500 if (output / f".{number}.npy.receipt").exists() else journalled_rows(output / f".{number}.npy")
            for number in range(8)
        )

    def whole():
        """Checks what the manifest lists, if it claims to be complete."""
        path = output / "_manifest.json"
        if not path.exists() or not (manifest := json.loads(path.read_text()))["complete"]:
            return False
        parts = [part for entry in manifest["inputs"] for part in entry["parts"]]
        assert_same_vectors(np.concatenate([np.load(output / part["path"]) for part in parts]), want)
        listed = {
            key: [row["id"] for part in parts if key in part for row in json_lines((output / part[key]).read_text())]
            for key in ("ids", "errors")
        }
        assert listed == {"ids": list(range(12000)), "errors": list(range(700, 12000, 1500))}
        assert not list(output.glob(".*.partial"))
        return True

    kills = 0
    while kills < 25:
        code = kill_at_random(rng, arguments + rng.choice([[], ["--overwrite"]]), rows_done)
        kills += code != 0
        if whole():
            shutil.rmtree(output)
        else:
            assert code != 0
    kept = rows_done()
    assert stats_of(*arguments, folder=tmp_path, ranks=4)["resumed_rows"] == kept
    assert whole()


@pytest.mark.parametrize("output_name", ["out.npy", "out/"])
def test_sigusr1_finishes_the_chunks_in_hand(tmp_path, corpus, output_name):
    output = tmp_path / output_name.replace("/", "/.in.npy")
    arguments = [*EMBED, *SMALL_CHUNKS, "--input", corpus[0], "--output", f"{tmp_path}/{output_name}"]
    with Job(*arguments, "--tp", 2, ranks=4) as job:
        wait_until(lambda: journalled_rows(output))
        job.process.send_signal(signal.SIGUSR1)
        code, errors = job.finish()
    kept = journalled_rows(output)
    assert code == 1
    assert f"stopped by SIGUSR1; {kept} finished rows are kept" in errors
    assert stats_of(*arguments, folder=tmp_path)["resumed_rows"] == kept
    assert_whole(tmp_path / output_name.replace("/", "/in.npy"), corpus[1])


def test_a_file_size_limit(tmp_path, corpus):
    arguments = [*EMBED, "--input", corpus[0], "--output", tmp_path / "out.npy"]
    message = refusal(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_001,) * 2))
    assert "out.npy: File too large" in message
    assert stats_of(*arguments, folder=tmp_path)["resumed_rows"] > 4000
    assert_whole(tmp_path / "out.npy", corpus[1])


def test_a_full_disk(tmp_path, corpus):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        arguments = [*EMBED, "--input", corpus[0], "--output", tmp_path / "out.npy"]
        assert "No space left on device" in refusal(*arguments, ranks=2)
        assert not (tmp_path / "out.npy").exists()
        subprocess.run(["mount", "-o", "remount,size=20m", tmp_path], check=True)
        assert stats_of(*arguments, folder=tmp_path, ranks=3)["resumed_rows"] > 4000
        assert_whole(tmp_path / "out.npy", corpus[1])
    finally:
        subprocess.run(["umount", tmp_path], check=True)


def stop_at_a_bad_row(folder, *arguments, name="out.npy"):
    """Leaves unfinished work, and the input mended."""
    arguments = [*(arguments or EMBED), *SMALL_CHUNKS, "--input", folder / "in.jsonl", "--output", folder / name]
    write_rows(folder / "in.jsonl", [*FEW[:500], BAD_ROW, *FEW[501:]])
    message = refusal(*arguments, ranks=2)
    assert "in.jsonl:501: " in message
    assert message.count("rank 0 on") == 1
    assert f"{journalled_rows(folder / name)} finished rows are kept" in message
    assert 450 < journalled_rows(folder / name) <= 500
    assert not (folder / name).exists()
    write_rows(folder / "in.jsonl", FEW)
    return arguments


@pytest.mark.parametrize("name", ["out.jsonl", "out.parquet"])
def test_a_mended_input_continues(tmp_path, corpus, name):
    arguments = stop_at_a_bad_row(tmp_path, name=name)
    assert stats_of(*arguments, "--max-batch-tokens", 999, folder=tmp_path)["resumed_rows"] > 450
    got = (
        json_lines((tmp_path / name).read_text()) if name == "out.jsonl" else pq.read_table(tmp_path / name).to_pylist()
    )
    assert [(row["row"], row["id"]) for row in got] == [(i, i) for i in range(600)]
    assert_same_vectors(np.array([row["embedding"] for row in got]), corpus[1][:600])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--model", "random:mini"], "weights was"),
        (["--dtype", "bf16"], 'dtype was "fp32" and is now "bf16"'),
        (["--pooling", "cls"], "pooling was"),
        (["--normalize", "no"], "pooling was"),
        (["--max-length", 50], "max_length was 128 and is now 50"),
        (["--prompt", "q"], "prompt was unset"),
        (["--keep-fields", "text"], "keep_fields was unset"),
        (["--output-dtype", "fp16"], "output_dtype was"),
        (["--window", 128], "stride was unset"),
    ],
)
def test_changed_settings_are_never_mixed_in(tmp_path, options, words):
    arguments = stop_at_a_bad_row(tmp_path)
    kept = journalled_rows(tmp_path / "out.npy")
    assert words in refusal(*arguments, *options, code=2)
    assert journalled_rows(tmp_path / "out.npy") == kept
    assert stats_of(*arguments, *options, "--overwrite", folder=tmp_path)["resumed_rows"] == 0


def test_one_changed_weight_is_noticed(tmp_path):
    model = write_model(tmp_path / "model")
    arguments = stop_at_a_bad_row(tmp_path, "embed", "--model", model, "--dtype", "fp32")
    weights = bytearray((model / "model.safetensors").read_bytes())
    weights[-4000] ^= 1
    (model / "model.safetensors").write_bytes(weights)
    assert "weights was" in refusal(*arguments, code=2)


@pytest.mark.parametrize(
    "records", [[*FEW[:300], FEW[0], *FEW[301:]], FEW[:100], FEW[1:]], ids=["edited", "cut", "shifted"]
)
def test_changed_input_is_never_mixed_in(tmp_path, corpus, records):
    arguments = stop_at_a_bad_row(tmp_path)
    write_rows(tmp_path / "in.jsonl", records)
    assert "the input has changed within rows" in refusal(*arguments, code=2)
    run(*arguments, "--overwrite")
    assert_same_vectors(np.load(tmp_path / "out.npy"), corpus[1][[record["id"] for record in records]])


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def tear(path):
    os.truncate(path, path.stat().st_size - 7)


def add_junk(path):
    path.write_bytes(path.read_bytes() + b"12 junk")


@pytest.mark.parametrize("name", ["journal", "part-0.vectors", "part-0.lines"])
@pytest.mark.parametrize("damage", [flip_a_byte, tear, add_junk, Path.unlink])
def test_damaged_work_is_redone(tmp_path, corpus, name, damage):
    arguments = stop_at_a_bad_row(tmp_path)
    damage(tmp_path / "out.npy.partial" / name)
    run(*arguments)
    assert_whole(tmp_path / "out.npy", corpus[1][:600])


def has_taken_its_signals(pid):
    """One thread handles a signal, and the others run on until it has."""
    states = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status")]
    return all("ShdPnd:\t0000000000000000" in state and "State:\tR" not in state for state in states)


def test_sigusr1_ends_a_replay_and_keeps_the_work(tmp_path):
    arguments = stop_at_a_bad_row(tmp_path)
    kept, source = journalled_rows(tmp_path / "out.npy"), tmp_path / "in.jsonl"
    rows = source.read_text()
    source.unlink()
    os.mkfifo(source)
    with Job(*arguments) as job:
        with source.open("w") as pipe:
            job.process.send_signal(signal.SIGUSR1)
            wait_until(lambda: has_taken_its_signals(job.process.pid))
            with contextlib.suppress(BrokenPipeError):
                os.write(pipe.fileno(), rows.encode())
        code, errors = job.finish()
    assert (code, errors) == (1, "bert_dist: stopped by SIGUSR1\n")
    assert journalled_rows(tmp_path / "out.npy") == kept


def test_three_ranks_with_a_tiny_dev_shm(tmp_path, corpus):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("a /dev/shm of its own needs root")
    source, output = write_rows(tmp_path / "in.jsonl", FEW), tmp_path / "out.npy"
    small = ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs -o size=64k none /dev/shm; exec "$@"', "sh"]
    with Job(line=small + command_line(*EMBED, *SMALL_CHUNKS, "--input", source, "--output", output, ranks=3)) as job:
        code, errors = job.finish()
    assert code == 0, errors
    assert_whole(output, corpus[1][:600])


def test_two_jobs_cannot_write_one_file(tmp_path):
    output = tmp_path / "out.npy"
    with Job(*EMBED, "--input", "-", "--output", output, stdin=subprocess.PIPE) as first:
        wait_until((tmp_path / "out.npy.partial/part-0.vectors").exists)
        assert "another job is writing" in refusal(*EMBED, "--text", "b", "--output", output, "--overwrite")
        first.process.stdin.write("one\ntwo\n")
        assert first.finish()[0] == 0
    assert len(np.load(output)) == 2
