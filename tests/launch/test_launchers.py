"""What goes wrong between a launcher and its ranks."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess

import pytest
from command import PROGRAM, attempt, command_line, environment, json_lines, refusal, rows, run, write_rows
from corpus import mixed
from jobs.models import write_model
from jobs.support import EMBED, SMALL_CHUNKS, Job, journalled_rows, send, wait_until


def threads_of(*launcher, **variables):
    line = [*launcher, str(PROGRAM), "plan", "--model", "random:tiny", "--device", "cpu"]
    plan = subprocess.run(line, env=environment(variables), capture_output=True, text=True, check=True).stdout
    return int(re.search(r"(\d+) thread", plan)[1])


def test_cores_are_shared_out_unless_the_user_binds():
    cores = threads_of()
    if cores < 2:
        pytest.skip("one core")
    assert threads_of("mpirun", "-np", "1") == cores
    assert threads_of("mpirun", "-np", "2") == (cores + 1) // 2
    assert threads_of("mpirun", "-np", "1", "sh", "-c", '"$@"; true', "sh") == cores
    assert threads_of(OMP_PLACES="cores") == threads_of("mpirun", "-np", "1", OMP_PROC_BIND="true") == cores
    assert threads_of(OMP_NUM_THREADS="1") == 1
    assert threads_of("mpirun", "-np", "1", "--bind-to", "core") == 1
    assert threads_of("taskset", "-c", str(min(os.sched_getaffinity(0))), "mpirun", "-np", "1") == 1


@pytest.mark.parametrize(
    "variables",
    [
        {"PMI_SIZE": "4"},
        {"SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_ID": "0", "SLURM_JOBID": "1", "SLURM_NODELIST": "localhost"},
    ],
)
def test_lone_copies_from_the_wrong_launcher(variables):
    assert "started 4 copies" in refusal(*EMBED, "--text", "a", env=variables, code=2)


def second_rank_differs(first, second):
    line = [str(word) for word in ("mpirun", "-np", 1, *first, ":", "-np", 1, *second)]
    result = subprocess.run(line, env=environment(), capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert result.stderr.startswith("bert_dist: rank 1 on ")
    return result.stderr


def test_ranks_with_different_builds_or_options(tmp_path):
    job, other = [*EMBED, "--text", "a"], shutil.copy(PROGRAM, tmp_path)
    with open(other, "ab") as file:
        file.write(b"\0")
    assert "the build of bert_dist differs" in second_rank_differs([PROGRAM, *job], [other, *job])
    assert "the command line differs" in second_rank_differs([PROGRAM, *job], [PROGRAM, *job, "--normalize", "no"])


@pytest.mark.parametrize("tp", [1, 2])
@pytest.mark.parametrize("change", ["absent", "weights", "config", "vocabulary"])
def test_ranks_with_different_models(tmp_path, change, tp):
    write_model(tmp_path / "0/model")
    (tmp_path / "1").mkdir()
    changes = {"weights": {"seed": 1}, "config": {"hidden_act": "relu"}, "vocabulary": {"letters": "zyx"}}
    if change != "absent":
        write_model(tmp_path / "1/model", **changes[change])
    job = [PROGRAM, "embed", "--model", "./model", "--pooling", "mean", "--tp", tp, "--text", "a"]
    message = second_rank_differs(["--wdir", tmp_path / "0", *job], ["--wdir", tmp_path / "1", *job])
    assert ("no such folder" if change == "absent" else "the model differs") in message


def test_piped_input_is_read_once_and_counted(tmp_path):
    lines = [f"{i} {text}" for i, text in enumerate(mixed(9000))]
    job = ["tokenize", "--model", "random:tiny", "--input", "-", "--output", tmp_path / "out.jsonl"]
    assert "9000 rows" in run(*job, ranks=2, input="\n".join(lines)).stderr
    assert json_lines((tmp_path / "out.jsonl").read_text()) == rows(*job[:-2], input="\n".join(lines))


def test_one_rank_writes_results_and_logs_stay_off_them():
    result = run(*EMBED, "--text", "a", "--text", "b", "--tp", 2, ranks=4)
    assert [row["row"] for row in json_lines(result.stdout)] == [0, 1]
    assert re.fullmatch(r"bert_dist: 2 rows, 6 tokens in .* tokens/s; 0 truncated, 0 blank, 0 skipped\n", result.stderr)
    assert run(*EMBED, "--text", "a", "--quiet").stderr == ""


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_terminal_gets_a_progress_bar(tmp_path, ranks):
    ours, theirs = pty.openpty()
    job = [*EMBED, "--input", write_rows(tmp_path / "in.jsonl", mixed(3000)), "--output", tmp_path / "out.npy"]
    subprocess.run(
        command_line(*job, ranks=ranks), env=environment(), stdin=subprocess.DEVNULL, stderr=theirs, check=True
    )
    shown = os.read(ours, 1 << 16).decode()
    assert re.search(r"\r\[[#.]{20}\] \d+%, \d+ rows", shown)
    assert "\r\033[Kbert_dist: 3000 rows" in shown


@pytest.mark.parametrize(
    ("number", "tp", "words"),
    [(signal.SIGSTOP, 1, "silent"), (signal.SIGSTOP, 2, "silent"), (signal.SIGKILL, 2, "signal 9")],
)
def test_a_frozen_or_killed_rank_ends_the_job(tmp_path, number, tp, words):
    output = tmp_path / "out.npy"
    arguments = [*EMBED, *SMALL_CHUNKS, "--input", write_rows(tmp_path / "in.jsonl", mixed(50000)), "--output", output]
    with Job(*arguments, "--tp", tp, "--timeout", 3, ranks=2) as job:
        wait_until(lambda: journalled_rows(output))
        send(job.rank(1), number)
        code, errors = job.finish()
    assert code != 0
    assert re.search(f"rank 1 .*{words}", errors)
    assert not output.exists()


def test_a_rank_that_hangs_on_a_model_file_ends_the_job(tmp_path):
    (write_model(tmp_path) / "config.json").unlink()
    os.mkfifo(tmp_path / "config.json")
    assert "--timeout" in refusal("embed", "--model", tmp_path, "--text", "a", "--timeout", 1)


def test_slow_input_is_not_a_stall():
    slow = subprocess.Popen(["sh", "-c", "echo a; sleep 6; echo b"], stdout=subprocess.PIPE)
    assert (
        len(rows(*EMBED, "--input", "-", "--output", "-", "--tp", 2, "--timeout", 3, ranks=4, stdin=slow.stdout)) == 2
    )


def test_a_rank_without_memory_is_named():
    prefix = ["sh", "-c", '[ $OMPI_COMM_WORLD_RANK = 0 ] || ulimit -v 1000000; exec "$@"', "sh"]
    result = attempt("embed", "--model", "random:large", *EMBED[3:], "--text", "a", ranks=2, prefix=prefix)
    assert result.returncode == 1
    assert re.match(r"bert_dist: rank 1 on .*: out of memory", result.stderr)


def test_stats(tmp_path):
    run(*EMBED, "--text", "a " * 500, "--text", " ", "--tp", 2, "--stats", tmp_path / "stats.json", ranks=4)
    stats = json.loads((tmp_path / "stats.json").read_text())
    wanted = {
        "rows": 2,
        "tokens": 130,
        "truncated": 1,
        "blank": 1,
        "device": "cpu",
        "dtype": "fp32",
        "dp": 2,
        "tp": 2,
        "pp": 1,
    }
    assert {key: stats[key] for key in wanted} == wanted
    assert min(stats["load_seconds"], stats["run_seconds"]) > 0
    assert [rank["rank"] for rank in stats["ranks"]] == [0, 1, 2, 3]
    assert all(0 < rank["weight_bytes"] < rank["peak_bytes"] for rank in stats["ranks"])
    assert sum(rank["seconds"]["communicate"] > 0 for rank in stats["ranks"]) == 2
