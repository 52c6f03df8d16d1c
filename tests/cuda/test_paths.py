"""Qualification and the self-check, on the emulator, whose clock is pretend and whose faults are injected."""

import json
import re
import shutil
import subprocess
from collections import Counter
from dataclasses import dataclass

import pytest
from command import BUILD, PROGRAM, attempt, environment, json_lines, run, texts, write_rows
from cuda.test_cuda import assert_same_vectors, emulated, needs_emulator, paths, reference, sentence

pytestmark = needs_emulator

ROWS = [sentence(n, words) for n, words in enumerate([14, 13, 12, 14, 14, 11, 3, 14, 9, 14, 14, 13])]
JOB = ("embed", "--model", "random:tiny", "--max-length", 16, "--max-batch-tokens", 32)
ON_ANY_CARD = {"graphs", "copy-streams"}
ON_HOPPER = ON_ANY_CARD | {"dependent-launch", "hopper-gemm", "deferred-norms"}
NO_TILES = "-tile-128x192,-tile-192x128,-tile-128x128,-tile-64x128"
WAITS = "trying the GPU's faster paths"


@dataclass
class Outcome:
    code: int
    stdout: str
    lines: list
    paths: set
    notes: Counter

    @property
    def qualified(self):
        return any(WAITS in line for line in self.lines)

    def dropped(self):
        return [line for line in self.lines if line.endswith("so it is not used")]

    def assert_right(self, dtype="fp16"):
        assert self.code == 0, self.lines
        assert_same_vectors(json_lines(self.stdout), reference(*JOB, *texts(*ROWS)), dtype)

    def error(self):
        assert (self.code, self.stdout) == (1, "")
        (line,) = [line for line in self.lines if WAITS not in line]
        return line


@pytest.fixture
def job(tmp_path):
    """Runs a job that counts as large, since a field that it does not read takes over a megabyte."""

    def start(*options, task=("embed",), cards=(90,), ranks=None, padding=1 << 20, **more):
        rows, stats = tmp_path / "rows.jsonl", tmp_path / "stats.json"
        *first, last = (f"[MASK] {text}" if "fill-mask" in task else text for text in ROWS)
        write_rows(rows, [*first, {"text": last, "unread": "x" * padding}])
        stats.unlink(missing_ok=True)
        env = emulated(*cards, XDG_CACHE_HOME=str(tmp_path), BERT_DIST_PATHS=NO_TILES) | more
        options += ("--device", "cuda", "--input", rows, "--output", "-", "--stats", stats, "--quiet")
        result = attempt(*task, *JOB[1:], *options, ranks=ranks, env=env)
        return Outcome(
            result.returncode,
            result.stdout,
            re.findall(r"^bert_dist: (.*)$", result.stderr, re.MULTILINE),
            set(json.loads(stats.read_text())["paths"]) if stats.exists() else None,
            Counter(re.findall(r"^emulated GPU 0: (.*)$", result.stderr, re.MULTILINE)),
        )

    return start


def verdicts(folder):
    return list((folder / "bert_dist" / "paths").iterdir())


def test_a_large_job_qualifies_once_and_then_repeats_bit_for_bit(job):
    first = job(BERT_DIST_PATHS="")
    first.assert_right()
    assert first.qualified
    assert (first.paths, first.dropped()) == (ON_HOPPER, [])

    again = job(BERT_DIST_PATHS="", BD_EMULATED_LOG="1")
    assert (again.qualified, again.paths, again.stdout) == (False, ON_HOPPER, first.stdout)
    assert again.notes["graph launch"] > 0
    assert again.notes["timing"] == again.notes["heuristic"] == 0


@pytest.mark.parametrize(("options", "padding"), [((), 10), (("--limit", 100), 1 << 20)])
def test_a_small_job_does_not_wait(job, options, padding):
    small = job(*options, padding=padding)
    small.assert_right()
    assert (small.qualified, small.paths) == (False, set())


@pytest.mark.parametrize(
    ("fault", "line", "kept"),
    [
        ("wrong-own-gemm", "hopper-gemm is wrong on this GPU (a row", ON_ANY_CARD | {"dependent-launch"}),
        ("wrong-graph", "graphs is wrong", ON_HOPPER - {"graphs"}),
        ("wrong-copy-stream", "copy-streams is wrong", ON_HOPPER - {"copy-streams"}),
        ("trap-early-launch", "dependent-launch fails on this GPU (CUDA could not", ON_HOPPER - {"dependent-launch"}),
        ("crash-graph", "graphs fails on this GPU (its process ended: Killed)", ON_HOPPER - {"graphs"}),
        ("no-tensor-maps", "driver lacks cuTensorMapEncodeTiled", ON_ANY_CARD | {"dependent-launch"}),
        ("hang-own-gemm", "hopper-gemm hangs on this GPU (no answer in", ON_ANY_CARD | {"dependent-launch"}),
        ("slow-graph", None, ON_HOPPER - {"graphs"}),
    ],
)
def test_a_bad_candidate_is_dropped_and_the_job_goes_on(job, fault, line, kept):
    outcome = job(BD_EMULATED_FAULT=fault)
    outcome.assert_right()
    assert outcome.paths == kept
    assert [line in each for each in outcome.dropped()] == ([True] if line else [])


def test_a_wrong_plain_path_stops_the_job_and_is_not_kept(job, tmp_path):
    assert re.match("the plain path is wrong on Emulated GPU 0.*doctor", job(BD_EMULATED_FAULT="wrong-kernel").error())
    assert not (tmp_path / "bert_dist" / "paths").exists()


LAST_IS_FASTEST = {"BD_EMULATED_TIMES": "921", "BERT_DIST_PATHS": "-graphs,-copy-streams"}


def test_the_fastest_algorithms_are_kept_with_the_verdict(job):
    """The emulator's algorithms differ in their rounding, and the last refuses an odd number of rows."""
    tuned = job("--dtype", "fp32", cards=(80,), **LAST_IS_FASTEST)
    tuned.assert_right("fp32")
    assert tuned.paths == {"tuned-algorithms"}
    again = job("--dtype", "fp32", cards=(80,), **LAST_IS_FASTEST | {"BD_EMULATED_TIMES": "123"}, BD_EMULATED_LOG="1")
    assert again.stdout == tuned.stdout
    assert (again.notes["timing"], again.notes["product by algorithm 2"] > 0) == (0, True)


def test_an_algorithm_that_is_fast_and_wrong_is_dropped(job):
    outcome = job("--dtype", "fp32", cards=(80,), **LAST_IS_FASTEST, BD_EMULATED_BLAS="wrong-2")
    outcome.assert_right("fp32")
    assert (outcome.paths, len(outcome.dropped())) == (set(), 1)


def test_a_cublas_that_refuses(job):
    outcome = job(cards=(80,), BD_EMULATED_BLAS="refuses-all")
    outcome.assert_right()
    assert (outcome.paths, outcome.dropped()) == (ON_ANY_CARD, [])


def test_an_exclusive_card_is_left_to_the_child(job, tmp_path):
    outcome = job(cards=(80,), BD_EMULATED_EXCLUSIVE=str(tmp_path))
    outcome.assert_right()
    assert outcome.paths == ON_ANY_CARD


def test_a_damaged_verdict_or_another_library_is_tried_anew(job, tmp_path):
    first = job(cards=(80,))
    (kept,) = verdicts(tmp_path)
    sound = kept.read_bytes()
    for damaged in (sound[:100], bytes([sound[0] ^ 16]) + sound[1:]):
        kept.write_bytes(damaged)
        again = job(cards=(80,))
        assert (again.qualified, again.paths, again.stdout) == (True, first.paths, first.stdout)
    assert not job(cards=(80,)).qualified
    assert job(cards=(80,), BD_EMULATED_FAULT="old-cublas").qualified
    assert job("--dtype", "bf16", cards=(80,)).qualified


def test_without_a_cache_the_job_is_fast_and_says_what_that_costs(job, tmp_path):
    (tmp_path / "bert_dist").write_text("a file in the folder's place")
    outcome = job(cards=(80,))
    outcome.assert_right()
    assert outcome.paths == ON_ANY_CARD
    assert any("the next job will try them again" in line for line in outcome.lines)


def test_without_the_child_program_the_job_runs_plainly(tmp_path):
    shutil.copy(PROGRAM, tmp_path)
    line = [tmp_path / "bert_dist", *map(str, JOB), "--device", "cuda", "--input", "-", "--input-format", "text"]
    env = environment(emulated(80, XDG_CACHE_HOME=str(tmp_path)))
    result = subprocess.run(line, input="\n".join(ROWS), capture_output=True, text=True, env=env, check=True)
    assert "stays on its plain path" in result.stderr
    assert "bert_dist_qualify is missing" in result.stderr
    assert_same_vectors(json_lines(result.stdout), reference(*JOB, *texts(*ROWS)), "fp16")


@pytest.mark.parametrize(
    ("cards", "kinds", "taken"),
    [((90,), 1, ON_HOPPER - {"deferred-norms"}), ((90, 80), 2, ON_ANY_CARD)],
    ids=["one card", "different cards"],
)
def test_ranks_agree(job, tmp_path, cards, kinds, taken):
    outcome = job("--tp", 2, cards=cards, ranks=2)
    outcome.assert_right()
    assert (outcome.paths, len(verdicts(tmp_path))) == (taken, kinds)


@pytest.mark.parametrize("task", [("embed",), ("fill-mask",)])
def test_each_job_replays_a_graph_of_its_own_before_it_trusts_them(job, task):
    """The card goes wrong only after it has qualified."""
    sound = job(cards=(80,), task=task)
    assert (sound.code, sound.paths) == (0, ON_ANY_CARD)
    for _ in range(2):
        outcome = job(cards=(80,), task=task, BD_EMULATED_FAULT="wrong-graph")
        assert (outcome.stdout, outcome.paths) == (sound.stdout, ON_ANY_CARD - {"graphs"})
        assert ["a job's replay differs" in line for line in outcome.dropped()] == [True]


def test_a_replay_that_traps_stops_only_one_run(job):
    job(cards=(80,))
    assert "the same command now runs without it" in job(cards=(80,), BD_EMULATED_FAULT="trap-graph").error()
    job(cards=(80,), BD_EMULATED_FAULT="trap-graph").assert_right()


def test_a_verdict_from_a_full_card_is_not_kept(job):
    outcome = job(cards=(80,), BD_EMULATED_FAULT="full-graph-memory")
    outcome.assert_right()
    assert ["out of memory" in line for line in outcome.dropped()] == [True]
    assert job(cards=(80,)).paths == ON_ANY_CARD


def weights_hash(folder, model, dtype, names, *options, ranks=None):
    shutil.rmtree(folder / "out", ignore_errors=True)
    arguments = ("--input", write_rows(folder / "in.jsonl", ["a"]), "--output", f"{folder}/out/", "--dtype", dtype)
    run("embed", "--model", model, *arguments, *options, ranks=ranks, env=emulated(90, 90, **paths(names)))
    return json.loads((folder / "out" / "_manifest.json").read_text())["job"]["weights"]


@pytest.mark.parametrize(
    ("dtype", "released"), [("fp16", "0f8133d0828978fe"), ("bf16", "c2d1b114dfc7ecd7"), ("fp8", "0f8133d0828978fe")]
)
def test_a_job_resumes_on_any_path_as_its_weights_hash_as_in_0_2_0(tmp_path, dtype, released):
    for names in ("", "hopper-gemm", "deferred-norms"):
        assert weights_hash(tmp_path, "random:tiny", dtype, names) == released, names
    for mesh in (("--tp", 2), ("--tp", 1, "--pp", 2)):
        assert weights_hash(tmp_path, "random:tiny", dtype, "deferred-norms", *mesh, ranks=2) == released, mesh


@pytest.mark.parametrize("mesh", [("--tp", 2), ("--tp", 1, "--pp", 2)])
def test_graphs_with_collectives_are_checked_on_the_ranks(job, mesh):
    outcome = job(*mesh, cards=(80, 80), ranks=2, BD_EMULATED_FAULT="wrong-captured-collective")
    outcome.assert_right()
    assert outcome.paths == ON_ANY_CARD - {"graphs"}
    assert ["a job's replay differs" in line for line in outcome.dropped()] == [True]


def test_fp8_is_qualified_too(job):
    outcome = job("--dtype", "fp8")
    assert (outcome.code, outcome.paths, outcome.dropped()) == (0, ON_HOPPER, [])


def test_the_override_forces_and_forbids(job):
    outcome = job(BERT_DIST_PATHS="graphs,-hopper-gemm", BD_EMULATED_FAULT="slow-graph")
    assert outcome.paths == ON_ANY_CARD | {"dependent-launch"}
    outcome = job(BERT_DIST_PATHS="none,graphs")
    assert (outcome.qualified, outcome.paths) == (False, {"graphs"})


@pytest.mark.parametrize(
    ("task", "ranks"),
    [
        (("embed",), None),
        (("embed", "--dtype", "fp32", "--tp", 1, "--pp", 2), 2),
        (("embed", "--dtype", "fp8"), None),
        (("embed", "--dtype", "bf16", "--pooling", "none"), None),
        (("fill-mask", "--dtype", "fp32"), None),
    ],
)
def test_a_small_job_stops_if_its_rows_differ_from_the_cpus(task, ranks):
    rows = texts(*(f"{text} [MASK]" for text in ROWS))
    env = emulated(90, 90, BD_EMULATED_BLAS="wrong-1", OMPI_MCA_odls_base_sigkill_timeout="0")
    result = attempt(*task, "--model", "random:tiny", "--device", "cuda", *rows, ranks=ranks, env=env)
    assert (result.returncode, result.stdout) == (1, "")
    assert re.search(r"^bert_dist: .*differs from the CPU on \d of 4 checked rows", result.stderr, re.M)


def library(tmp_path, ranks, **more):
    line = ["mpirun", "-np", str(ranks), BUILD / "tests" / "cuda" / "embed_texts", *ROWS]
    env = emulated(80, 80, XDG_CACHE_HOME=str(tmp_path), BD_EMULATED_LOG="1", BERT_DIST_PATHS=NO_TILES, **more)
    return subprocess.run(line, capture_output=True, text=True, env=environment(env), timeout=120)


def assert_right_vectors(result):
    assert result.returncode == 0, result.stderr[-2000:]
    vectors = [{"embedding": [float(value) for value in line.split()]} for line in result.stdout.splitlines()]
    assert_same_vectors(vectors, reference(*JOB, *texts(*ROWS)), "fp16")


def test_the_library_gets_the_commands_choice(job, tmp_path):
    result = library(tmp_path, 2)
    assert_right_vectors(result)
    assert "GPU 1: graph launch" in result.stderr
    assert not job("--tp", 2, cards=(80, 80), ranks=2).qualified


def test_the_library_holds_an_exclusive_card_and_so_runs_plainly_until_a_job_has_qualified(job, tmp_path):
    for replays in (False, True):
        result = library(tmp_path, 1, BD_EMULATED_EXCLUSIVE=str(tmp_path))
        assert_right_vectors(result)
        assert ("graph launch" in result.stderr) == replays
        job(cards=(80,))


def test_the_library_checks_its_rows_too(tmp_path):
    result = library(tmp_path, 2, BD_EMULATED_BLAS="wrong-1", BD_EMULATED_EXCLUSIVE=str(tmp_path))
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.count("differs from the CPU") == 2


def test_doctor_prints_each_verdict_and_time(tmp_path):
    env = emulated(90, XDG_CACHE_HOME=str(tmp_path), BD_EMULATED_FAULT="wrong-own-gemm")
    report = run("doctor", "--device", "cuda", "--dtype", "fp16", env=env).stdout
    assert re.search(r"^  right plain +error \S+ +[\d.]+ ms +1.00x +[\d.]+ ms", report, re.MULTILINE)
    assert re.search(r"^  right graphs +error \S+ +[\d.]+ ms +1.\d\dx .* taken$", report, re.MULTILINE)
    assert re.search(r"^  right tuned-algorithms .* no gain$", report, re.MULTILINE)
    assert re.search(r"^  WRONG hopper-gemm +a row", report, re.MULTILINE)
    assert "checks passed and 0 failed" in report
