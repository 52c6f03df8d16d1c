"""The CUDA back end against the reference: on the emulator, and on a real GPU where there is one."""

import functools
import itertools
import json
import math
import random
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from command import BUILD, attempt, environment, json_lines, refusal, rows, run, texts

EMULATOR = BUILD / "libbert_dist_cuda_emulated.so"
HAS_GPU = (BUILD / "libbert_dist_cuda.so").exists() and any(Path("/dev").glob("nvidia[0-9]*"))

needs_emulator = pytest.mark.skipif(not EMULATOR.exists(), reason="built without CUDA's headers")
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="no GPU, or a build without CUDA")

TPS = [1, 2, 3, 4]
DTYPES = ["fp32", "fp16", "bf16"]


def paths(*names):
    """These paths, and no others."""
    return {"BERT_DIST_PATHS": ",".join(["none", *filter(None, names)])}


GRAPHS = paths("graphs")
ALL_PATHS = {"BERT_DIST_PATHS": "all"}
ALL_BUT_HOPPER_GEMM = {"BERT_DIST_PATHS": "all,-hopper-gemm"}

# Relative. A logit's rounding error is its probability's relative error.
SCORE_TOLERANCE = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 5e-2}


def emulated(*capabilities, **more):
    return {
        "BERT_DIST_CUDA_MODULE": str(EMULATOR),
        "BD_EMULATED_GPUS": ",".join(map(str, capabilities)),
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(len(capabilities)))),
    } | more


def on_the_emulator(*values):
    name = "-".join(map(str, ("emulated", *values)))
    return pytest.param(emulated(90, 80), "random:tiny", *values, id=name, marks=needs_emulator)


def on_a_gpu(model, *values):
    return pytest.param({}, f"random:{model}", *values, id="-".join(map(str, ("gpu", model, *values))), marks=needs_gpu)


each_machine = pytest.mark.parametrize(("env", "model"), [on_the_emulator(), on_a_gpu("tiny"), on_a_gpu("mini")])

# A GPU takes every combination. The emulator is slow, and takes each tp and each dtype at least once.
each_setting = pytest.mark.parametrize(
    ("env", "model", "tp", "dtype"),
    [on_the_emulator(*row) for row in [(1, "fp16"), (2, "bf16"), (3, "fp32"), (4, "fp16")]]
    + [on_a_gpu(*row) for row in itertools.product(["tiny", "mini"], TPS, DTYPES)],
)


def sentence(seed, words):
    choose = random.Random(seed).choice
    return " ".join(choose("abcdefghijklmnopqrstuvwxyz") for _ in range(words))


# Several batches, of different sizes.
EMBED = ("embed", "--max-batch-tokens", 256, *texts(*(sentence(n, n) for n in (1, 126, 14, 15, 63, 100, 2, 30, 3, 4))))
FILL_MASK = ("fill-mask", *texts("[MASK]", f"{sentence(1, 70)} [MASK] {sentence(2, 9)} [MASK]", "a [MASK] day"))


@functools.cache
def reference(*arguments):
    return rows(*arguments, "--device", "reference")


def assert_same_rankings(got, want, dtype):
    """`want` has more tokens for each mask, since rounding may swap those that are nearly as likely."""
    assert [len(row["masks"]) for row in got] == [len(row["masks"]) for row in want]
    close = functools.partial(pytest.approx, rel=SCORE_TOLERANCE[dtype], abs=0)
    for got_row, want_row in zip(got, want, strict=True):
        for best, longer in zip(got_row["masks"], want_row["masks"], strict=True):
            scores = {token["token_id"]: token["score"] for token in longer}
            assert len({token["token_id"] for token in best}) == 5
            assert [token["score"] for token in best] == close([token["score"] for token in longer[:5]])
            assert [token["score"] for token in best] == close([scores[token["token_id"]] for token in best])


def assert_doctor_passes(tp, *options, **settings):
    result = run("doctor", "--device", "cuda", "--tp", tp, *options, ranks=tp, **settings)
    assert re.search(r"^[1-9]\d* checks passed and 0 failed", result.stdout, re.MULTILINE), result.stdout
    assert ("NCCL" in result.stdout) == (tp > 1)
    return result


# As under `srun --gpus-per-task=1`.
OWN_GPU_ONLY = ("sh", "-c", 'CUDA_VISIBLE_DEVICES=$OMPI_COMM_WORLD_RANK exec "$0" "$@"')


def kernels_of_the_module():
    """By address: every instance of a function that the sources declare __global__."""
    sources = "".join(path.read_text() for path in (Path(__file__).parents[2] / "kernels" / "cuda").rglob("*.cu*"))
    names = "|".join(re.findall(r"__global__[^;{]*?(\w+)\(\s*const \w+(?:<[^>]*>)?\s+__grid_constant__", sources))
    assert names.count("|") + 1 == sources.count("__global__")
    symbols = subprocess.check_output(["nm", "--demangle", EMULATOR], text=True).replace("(anonymous namespace)::", "")
    found = re.findall(
        rf"^(\w+) [tW] (?:void )?(?:\w+::)?((?:{names})(?:<.*>)?)\(.* const&(?:, Previous)?\)$", symbols, re.M
    )
    assert {name.split("<")[0] for _, name in found} == set(names.split("|"))
    return {int(address, 16): name for address, name in found}


@needs_emulator
def test_doctor_launches_every_kernel():
    result = assert_doctor_passes(1, env=emulated(90, BD_EMULATED_LOG="1", **ALL_PATHS))
    kernels = kernels_of_the_module()
    heights = {name: set() for name in kernels.values()}
    for address, height in re.findall(r": kernel (\w+), (\d+) high", result.stderr):
        heights[kernels[int(address, 16)]].add(int(height))
    assert [name for name, seen in heights.items() if not seen] == []
    # Two blocks for each head share all the items, whatever the card.
    assert {max(seen) for name, seen in heights.items() if name.startswith("packed_attention")} == {2}


# The first row checks every dtype with mma.sync, as the test above does with wgmma. `cards` has each rank's choice.
@needs_emulator
@pytest.mark.parametrize(
    ("env", "prefix", "dtype", "cards", "notice"),
    [
        pytest.param(emulated(75, 80, 86, 80, **paths()), (), None, [1, 2], None, id="a card each, past an old one"),
        pytest.param(emulated(80, 80), OWN_GPU_ONLY, "fp32", [0, 1], None, id="each sees only a device 0"),
        pytest.param(emulated(90, **paths()), (), "bf16", [0, 0, 0], "3 ranks share 1 GPU", id="one card"),
        pytest.param(
            emulated(80, 90, 80, **ALL_PATHS), (), "fp16", [0, 1, 2, 0], "4 ranks share 3 GPUs", id="too few cards"
        ),
    ],
)
def test_doctor_on_the_emulator(env, prefix, dtype, cards, notice):
    result = assert_doctor_passes(len(cards), *(("--dtype", dtype) if dtype else ()), prefix=prefix, env=env)
    assert re.findall(r"Emulated GPU (\d)", result.stdout) == [str(card) for card in cards]
    assert re.findall(r"(\d+ ranks share \d+ GPUs?), which is slow", result.stderr) == ([notice] if notice else [])


@needs_gpu
@pytest.mark.parametrize("tp", TPS)
def test_doctor_on_a_gpu(tp):
    assert_doctor_passes(tp)


@needs_gpu
@pytest.mark.parametrize(("tool", "tp"), [("memcheck", 1), ("racecheck", 1), ("synccheck", 1), ("memcheck", 3)])
def test_doctor_under_compute_sanitizer(tool, tp):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("no compute-sanitizer")
    # NCCL probes for features with calls that may fail. Ours are all checked by the command itself.
    prefix = ("compute-sanitizer", "--tool", tool, "--error-exitcode", 9, "--report-api-errors", "no")
    prefix += ("--kernel-name", "kns=_GLOBAL__N_", "--kernel-name", "kns=6hopper")  # cuBLAS's give false errors.
    if re.search("not supported|Failed to initialize", attempt(*ONE_ROW, "--device", "cuda", prefix=prefix).stdout):
        pytest.skip("compute-sanitizer cannot run here")
    assert_doctor_passes(tp, prefix=prefix, env={"BERT_DIST_NCCL_TIMEOUT": "900"}, timeout=1800)


def assert_same_vectors(got, want, dtype):
    pairs = [(a["embedding"], b["embedding"]) for a, b in zip(got, want, strict=True)]
    if dtype == "fp32":
        assert max(abs(x - y) for a, b in pairs for x, y in zip(a, b, strict=True)) <= 1e-5
    else:
        cosines = [1 - math.dist(a, b) ** 2 / 2 for a, b in pairs]  # of unit vectors
        assert min(cosines) >= 0.9995
        assert sum(cosines) / len(cosines) >= 0.9999


@each_setting
def test_embed(env, model, tp, dtype):
    got = rows(*EMBED, "--model", model, "--device", "cuda", "--tp", tp, "--dtype", dtype, ranks=tp, env=env)
    assert_same_vectors(got, reference(*EMBED, "--model", model), dtype)


@each_setting
def test_fill_mask(env, model, tp, dtype):
    got = rows(*FILL_MASK, "--model", model, "--device", "cuda", "--tp", tp, "--dtype", dtype, ranks=tp, env=env)
    assert_same_rankings(got, reference(*FILL_MASK, "--model", model, "--top-k", 50), dtype)


@each_machine
def test_more_masks_than_one_chunk_of_logits(env, model):
    job = ("fill-mask", "--model", model, "--max-batch-tokens", 2048)
    job += tuple(texts(*(f"{sentence(n, 1)} {'[MASK] ' * 115}" for n in range(9))))
    got = rows(*job, "--device", "cuda", "--dtype", "fp32", env=env)
    assert_same_rankings(got, reference(*job, "--top-k", 10), "fp32")


@each_machine
def test_results_repeat_bit_for_bit(env, model):
    first, second = (rows(*EMBED, "--model", model, "--device", "cuda", "--tp", 3, ranks=3, env=env) for _ in range(2))
    assert first == second


def logged(*arguments, ranks=None, **more):
    """The output, and how often the first emulated card noted each thing."""
    result = run(*arguments, "--device", "cuda", ranks=ranks, env=emulated(90, 80, 80, 80, BD_EMULATED_LOG="1", **more))
    return result.stdout, Counter(re.findall(r"^emulated GPU 0: (.*)$", result.stderr, re.MULTILINE))


SHORT_ROWS = ("embed", "--model", "random:tiny", "--max-length", 16, "--max-batch-tokens", 32, "--dtype", "fp32")


@needs_emulator
@pytest.mark.parametrize("overlap", ["yes", "no"])
def test_collectives_run_beside_products_only_on_request(overlap):
    job = (*SHORT_ROWS, *texts(sentence(0, 3), sentence(1, 14)))
    output, notes = logged(*job, "--tp", 2, "--overlap", overlap, ranks=2)
    assert (notes["product beside a collective"] > 0) == (overlap == "yes")
    assert_same_vectors(json_lines(output), reference(*job), "fp32")


@needs_emulator
def test_cublas_chooses_once_for_each_problem():
    _, one = logged(*SHORT_ROWS, *texts(*(sentence(n, 14) for n in range(2))))
    _, three = logged(*SHORT_ROWS, *texts(*(sentence(n, 14) for n in range(6))))
    assert 0 < one["heuristic"] == three["heuristic"]


@needs_emulator
def test_the_card_has_the_next_batch_before_the_host_waits_for_the_last():
    """Except for the first, which is checked. Loading also gets ahead, each time it comes round to a pinned slab."""
    _, one = logged(*SHORT_ROWS, *texts(*(sentence(n, 14) for n in range(2))))
    _, four = logged(*SHORT_ROWS, *texts(*(sentence(n, 14) for n in range(8))))
    assert four["the host is ahead"] - 2 == one["the host is ahead"] > 0


@needs_emulator
@pytest.mark.parametrize("path", ["", "copy-streams"])
def test_uploads_go_round_their_slabs_several_times(path):
    job = ("embed", "--model", "random:mini", "--text", "a", "--max-batch-tokens", 16, "--max-length", 16)
    output, notes = logged(*job, "--dtype", "fp32", **paths(path))
    assert (notes["upload beside the kernels"] > 0) == bool(path)
    assert_same_vectors(json_lines(output), reference(*job), "fp32")


@needs_emulator
def test_a_long_batch_reaches_the_other_ranks_while_the_leader_is_out_of_mpi():
    """Without direct copies between processes, as in most containers, a long message needs its sender's help."""
    env = emulated(80, 80, OMPI_MCA_pml="ob1", OMPI_MCA_btl_vader_single_copy_mechanism="none")
    env["OMPI_MCA_btl_vader_eager_limit"] = "256"
    options = ("--tp", 2, "--shapes", "2x16", "--seconds", 0.01, "--timeout", 10000)
    run("bench", "--model", "random:tiny", "--device", "cuda", *options, ranks=2, env=env, timeout=120)


@needs_emulator
def test_profiler_ranges_name_the_layers():
    _, notes = logged(*SHORT_ROWS, "--text", "a")
    ranges = {note: count for note, count in notes.items() if note.startswith("range ")}
    assert any("layer.1.attention" in name for name in ranges), ranges
    assert sum(ranges.values()) == notes["end of range"]


@needs_emulator
@pytest.mark.parametrize(
    ("capability", "path", "early"),
    [
        (90, "", False),
        (90, "dependent-launch", True),
        (80, "dependent-launch", False),
        (100, "dependent-launch", False),
    ],
)
def test_kernels_start_early_only_on_request_and_on_hopper(capability, path, early):
    job = (*SHORT_ROWS, "--text", "a b")
    output, notes = logged(*job, BD_EMULATED_GPUS=str(capability), CUDA_VISIBLE_DEVICES="0", **paths(path))
    assert (notes["early launch"] > 0) == early
    assert_same_vectors(json_lines(output), reference(*job), "fp32")


# Words in each batch's rows. The batches fall into one bucket, and so do the halves of all but the last.
MIXED = [[8, 8, 8, 9], [3, 13, 4, 12], [12, 5, 14, 2], [1, 16, 10, 6], [20, 4, 10]]


@needs_emulator
@pytest.mark.parametrize(
    ("task", "tp", "pp", "overlap", "launches"),
    [
        (("embed",), 1, 1, "no", 4),
        (("embed", "--pooling", "cls"), 2, 1, "no", 4),
        (("embed", "--pooling", "none"), 2, 2, "yes", 3),
        (("fill-mask",), 1, 1, "no", 4),
    ],
)
def test_graphs_replay_batches_of_mixed_lengths_bit_for_bit(tmp_path, task, tp, pp, overlap, launches):
    last = "[MASK]" if task == ("fill-mask",) else "z"
    job = (*task, "--model", "random:tiny", "--max-length", 42, "--max-batch-tokens", 42)
    job += ("--tp", tp, "--pp", pp, "--overlap", overlap, "--input", tmp_path, "--output", "-")
    for number, batch in enumerate(MIXED):  # No batch spans two files.
        (tmp_path / f"{number}.txt").write_text("".join(f"{sentence(n, n - 1)} {last}\n" for n in batch))
    (plain, plain_notes), (replayed, notes) = (logged(*job, ranks=tp * pp, **env) for env in ({}, ALL_BUT_HOPPER_GEMM))
    assert (plain_notes["capture"], notes["capture"], notes["graph launch"]) == (0, 1, launches)
    assert replayed == plain


@needs_emulator
def test_bench_replays_except_while_it_watches_each_step(tmp_path):
    options = ("--shapes", "2x8", "--as-rank-of", 2, "--seconds", 0.01, "--json", tmp_path / "bench.json")
    _, notes = logged("bench", "--model", "random:tiny", *options, **GRAPHS)
    assert notes["capture"] == 2
    assert notes["graph launch"] >= 10
    assert all(result["kernels"] for result in json.loads((tmp_path / "bench.json").read_text())["results"])


@needs_emulator
def test_the_library_frees_an_array_behind_long_work_and_replays_a_graph_on_other_arrays():
    env = environment(emulated(90, 80, BD_EMULATED_LOG="1", BD_EMULATED_FAULT="long-queue", **GRAPHS))
    line = ["mpirun", "-np", "2", BUILD / "tests" / "cuda" / "test_rerun"]
    result = subprocess.run(line, capture_output=True, text=True, env=env, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stderr.count("GPU 0: graph launch") == 4


ONE_ROW = ("embed", "--model", "random:tiny", "--quiet", "--text", "a")


@needs_emulator
@pytest.mark.parametrize("level", ["VERSION", "INFO"])
def test_nccl_logs_stay_off_standard_output(level):
    result = run(*ONE_ROW, "--tp", 2, ranks=2, env=emulated(80, 80, NCCL_DEBUG=level))
    assert len(json_lines(result.stdout)) == 1
    assert "NCCL version" in result.stderr


@needs_emulator
def test_nccl_logs_leave_a_redirected_log_whole(tmp_path):
    log = tmp_path / "log"
    log.write_text("an earlier job\n")
    prefix = ("sh", "-c", 'exec "$0" "$@" 2>>"$LOG"')
    result = run(*ONE_ROW, "--tp", 2, ranks=2, prefix=prefix, env=emulated(80, 80, NCCL_DEBUG="INFO", LOG=str(log)))
    assert len(json_lines(result.stdout)) == 1
    assert log.read_text().splitlines() == ["an earlier job", "NCCL version: emulated", "NCCL version: emulated"]


@needs_emulator
def test_a_split_model_runs_on_mig_slices_of_one_card():
    job = (*ONE_ROW, "--dtype", "fp32")
    got = rows(*job, "--tp", 2, ranks=2, prefix=OWN_GPU_ONLY, env=emulated(80, 80, BD_EMULATED_FAULT="mig"))
    assert_same_vectors(got, reference(*job), "fp32")


@needs_emulator
def test_an_exclusive_card_takes_one_rank(tmp_path):
    exclusive = {"BD_EMULATED_EXCLUSIVE": str(tmp_path)}
    run(*ONE_ROW, "--tp", 2, ranks=2, env=emulated(80, 80, **exclusive))
    result = attempt(*ONE_ROW, "--tp", 2, ranks=2, env=emulated(80, **exclusive))
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.count("exclusive-process mode: start one rank for each GPU") == 1


@needs_emulator
@pytest.mark.parametrize(("tp", "pp", "room"), [(1, 1, "1.0 GB"), (2, 1, "738.2 MB"), (2, 2, "469.8 MB")])
def test_the_planner_keeps_room_for_each_communicator(tp, pp, room):
    job = ("embed", "--model", "random:xl", "--text", "a", "--quiet", "--tp", tp, "--pp", pp)
    assert f"but has {room}" in refusal(*job, ranks=tp * pp, env=emulated(80, 80, 80, 80))


@needs_emulator
def test_replicas_never_start_nccl():
    result = run(*ONE_ROW, "--tp", 1, ranks=2, env=emulated(80, 80, NCCL_DEBUG="INFO"))
    assert "NCCL" not in result.stderr


def fault(name, **more):
    return emulated(80, 80, BD_EMULATED_FAULT=name, **more)


GRAPHS_ON_RANK_1 = ("sh", "-c", '[ $OMPI_COMM_WORLD_RANK = 0 ] || export BERT_DIST_PATHS=graphs; exec "$0" "$@"')
SOON = {"BERT_DIST_NCCL_TIMEOUT": "2"}


@needs_emulator
@pytest.mark.parametrize(
    ("env", "prefix", "message"),
    [
        pytest.param(emulated(75), (), "compute capability 7.5", id="old card"),
        pytest.param(fault("old-driver"), (), "driver supports CUDA 11.4", id="old driver"),
        pytest.param(fault("full-memory"), (), "out of GPU memory", id="full memory"),
        pytest.param(fault("no-pinning"), (), "could not pin host memory", id="no pinned memory"),
        pytest.param(fault("small-shm"), (), "rank 1 on .*/dev/shm.*--shm-size", id="small /dev/shm"),
        pytest.param(fault("absent-peer", **SOON), OWN_GPU_ONLY, "did not connect.*--gpus-per-node", id="no set-up"),
        pytest.param(fault("absent-link", **SOON), (), "did not connect the ranks in 2 s", id="no first send"),
        pytest.param(fault("lost-peer"), (), "rank . on .*Connection closed", id="lost peer"),
        pytest.param(fault("silent-peer", **SOON), (), "waited 2 s for the other ranks", id="silence, stuck abort"),
        pytest.param(emulated(80, BERT_DIST_NCCL_TIMEOUT="soon"), (), 'TIMEOUT is "soon"', id="bad timeout"),
        pytest.param(
            emulated(80, BERT_DIST_CUDA_MODULE=__file__), (), "invalid ELF header; --device cpu", id="bad module"
        ),
        pytest.param(emulated(80, BERT_DIST_PATHS="graphs,on"), (), 'has "on", but takes all, none', id="bad path"),
        pytest.param(emulated(80), GRAPHS_ON_RANK_1, "PATHS differs from rank 0", id="graphs on one rank"),
        pytest.param(emulated(80, CUDA_VISIBLE_DEVICES=""), (), "no GPU is visible", id="hidden cards"),
    ],
)
def test_a_failure_ends_the_job_and_names_its_cause(env, prefix, message):
    env = env | {"OMPI_MCA_odls_base_sigkill_timeout": "0"}  # mpirun otherwise lingers for two seconds
    result = attempt(*ONE_ROW, "--device", "cuda", "--tp", 2, ranks=2, prefix=prefix, env=env, timeout=60)
    assert result.returncode in (1, 2), result.stderr
    assert re.search(f"^bert_dist: .*{message}", result.stderr, re.MULTILINE), result.stderr
    assert not result.stdout


@needs_emulator
def test_a_peer_is_lost_on_the_side_stream():
    env = fault("lost-peer", OMPI_MCA_odls_base_sigkill_timeout="0")
    result = attempt(*ONE_ROW, "--text", "b", "--device", "cuda", "--tp", 2, "--overlap", ranks=2, env=env, timeout=60)
    assert re.search("^bert_dist: .*Connection closed", result.stderr, re.MULTILINE), result.stderr


@needs_emulator
def test_a_graph_that_does_not_fit():
    job = (*SHORT_ROWS, *texts(*(sentence(n, 14) for n in range(4))), "--device", "cuda", "--quiet")
    assert "could not prepare a graph: out of memory" in refusal(*job, env=fault("full-graph-memory", **GRAPHS))


@pytest.mark.skipif(HAS_GPU or not (BUILD / "libbert_dist_cuda.so").exists(), reason="needs the module and no GPU")
def test_the_real_module_loads_and_finds_no_gpu():
    result = attempt(*ONE_ROW, "--device", "cuda", env={"BERT_DIST_CUDA_MODULE": str(BUILD / "libbert_dist_cuda.so")})
    assert "no GPU is visible" in result.stderr


@pytest.mark.skipif(not (BUILD / "libbert_dist_cuda.so").exists(), reason="needs the module")
def test_the_real_module_knows_where_its_libraries_are():
    dynamic = subprocess.check_output(["readelf", "--dynamic", BUILD / "libbert_dist_cuda.so"], text=True)
    folders = re.search(r"Library r(?:un)?path: \[(.*)\]", dynamic)[1].split(":")
    assert all(folders)  # An empty one is the working folder.
    for library in re.findall(r"\[(lib(?:cublasLt|nccl)\..*)\]", dynamic):
        assert any((Path(folder) / library).exists() for folder in folders), library
