"""Our own products for Hopper, against the reference: on the emulator, and on a real card where there is one.

test_cuda.py runs the kernel table with them on the emulator.
"""

import functools
import math
import re
from collections import Counter

import pytest
from command import MINILM, json_lines, refusal, rows, run, texts
from cuda.test_cuda import (
    assert_doctor_passes,
    assert_same_vectors,
    emulated,
    needs_emulator,
    needs_gpu,
    paths,
    reference,
    sentence,
)
from families.models import save_model

OWN = paths("deferred-norms")
SEPARATE_NORMS = paths("hopper-gemm")
TILES = ["128x192", "192x128", "128x128", "64x128"]

# One batch of 415 tokens: every tile leaves a tail of rows, and a block takes several tiles.
TINY = ("embed", "--model", "random:tiny", *texts(*(sentence(n, n) for n in (126, 1, 100, 63, 115))))
SHORT = ("embed", "--model", "random:tiny", *texts(sentence(0, 30), sentence(1, 36)))


def tuned(tuning):
    return SEPARATE_NORMS if tuning == "separate-norms" else paths("deferred-norms", tuning and f"tile-{tuning}")


@functools.cache
def on_emulator(*arguments, ranks=None, card=90, **env):
    """The rows, and how often the first card noted each thing."""
    env = emulated(*[card] * (ranks or 1), BD_EMULATED_LOG="1", **env)
    result = run(*arguments, "--device", "cuda", ranks=ranks, env=env)
    return json_lines(result.stdout), Counter(re.findall(r"^emulated GPU 0: (.*)$", result.stderr, re.MULTILINE))


def grids(notes):
    """How often one of our products, which alone have 384 threads, started with each number of blocks."""
    return {int(note.split()[0]): count for note, count in notes.items() if note.endswith("blocks of 384 threads")}


def launches(notes):
    return sum(count for note, count in notes.items() if note.endswith(" threads"))


def error(got, want):
    return max(math.dist(a["embedding"], b["embedding"]) for a, b in zip(got, want, strict=True))


def assert_as_good_as_cublas(got, library, want):
    assert_same_vectors(got, want, "fp16")
    assert error(got, want) <= 1.5 * error(library, want)


@needs_emulator
@pytest.mark.parametrize("tuning", [*TILES, "separate-norms"])
def test_a_model_with_each_tile(tuning):
    got, notes = on_emulator(*TINY, **tuned(tuning))
    assert_as_good_as_cublas(got, on_emulator(*TINY)[0], reference(*TINY))
    assert (sum(grids(notes).values()), notes["heuristic"]) == (8, 0)
    # Embeddings, two layers of four products and attention, their norms or only the last, and pooling.
    assert launches(notes) == 1 + 2 * 5 + (4 if tuning == "separate-norms" else 1) + 1


@needs_emulator
def test_trained_weights_with_deferred_norms():
    """Rows of 384 have their moments in three parts, and 1,536 terms go round the stages more than once."""
    job = ("embed", "--model", MINILM, *texts("A man is playing a guitar.", "Steep green tea briefly."))
    untried = (*job, "--dtype", "fp16")  # The emulator would take minutes over auto's trial.
    got, notes = on_emulator(*untried, **OWN)
    assert notes["heuristic"] == 0
    assert_as_good_as_cublas(got, on_emulator(*untried, **tuned("separate-norms"))[0], reference(*job))


@needs_emulator
@pytest.mark.parametrize(
    ("options", "ranks", "products"),
    [
        pytest.param(("--pooling", "cls"), None, 8, id="the last layer gathers its rows"),
        pytest.param(("--pp", 2, "--tp", 1), 2, 4, id="a stage sends a norm"),
        pytest.param(("--tp", 4, "--overlap", "no"), 4, 8, id="uneven shares"),
        pytest.param(("--dtype", "bf16"), None, 4, id="cuBLASLt keeps the products that give fp32"),
        pytest.param(("--dtype", "fp32"), None, 0, id="and all in fp32"),
    ],
)
def test_other_programs(options, ranks, products):
    got, notes = on_emulator(*SHORT, *options, ranks=ranks, **OWN)
    assert_same_vectors(got, reference(*SHORT, *(options if "cls" in options else ())), "fp16")
    assert sum(grids(notes).values()) == products


@needs_emulator
@pytest.mark.parametrize("dtype", ["fp16", "fp8"])
def test_a_bert_layer_is_five_launches(dtype):
    """What one batch more costs, which leaves out the job's checks on itself."""
    job = ("embed", "--model", "random:tiny", "--dtype", dtype, "--max-length", 16, "--max-batch-tokens", 16)
    fewer, more = (on_emulator(*job, *texts(*[sentence(0, 14)] * batches), **OWN)[1] for batches in (8, 9))
    assert more["heuristic"] == 0
    assert launches(more) - launches(fewer) == 1 + 2 * 5 + 1 + 1  # embeddings, two layers, the last norm, pooling


@needs_emulator
def test_cublas_gets_its_bias_with_no_launch():
    # Embeddings, two layers of attention, GELU and two norms, and pooling.
    assert launches(on_emulator(*TINY)[1]) == 1 + 2 * 4 + 1


@needs_emulator
@pytest.mark.parametrize(
    ("options", "ranks", "env", "by_cublas"),
    [
        *(pytest.param((), None, tuned(tile), False, id=tile) for tile in TILES),
        pytest.param((), None, SEPARATE_NORMS, True, id="each token's scale"),
        pytest.param(("--pooling", "cls"), None, OWN, False, id="the last layer gathers its rows"),
        pytest.param(("--pp", 2, "--tp", 1), 2, OWN, False, id="a stage sends a norm"),
        pytest.param(("--tp", 4), 4, OWN, False, id="uneven shares"),
    ],
)
def test_fp8(options, ranks, env, by_cublas):
    """Rounding to e4m3 makes its error, so the library's and ours are alike in size but not the same."""
    job = (*SHORT, *(options if "cls" in options else ()))
    got, notes = on_emulator(*SHORT, "--dtype", "fp8", *options, ranks=ranks, **env)
    library, _ = on_emulator(*job, "--dtype", "fp8")
    assert error(got, reference(*job)) <= 1.2 * error(library, reference(*job))
    assert (notes["fp8 product with scales"] > 0) == by_cublas


@needs_emulator
@pytest.mark.parametrize(
    ("family", "gates", "residuals"),
    [("modernbert", 2, 3), ("modernbert-biased", 0, 3), ("t5-gated", 2, 3), ("qwen3", 2, 3), ("megatron-bert", 0, 3)],
)
def test_pre_norm_layers_fuse_gates_and_residuals(tmp_path, family, gates, residuals):
    """The last residual stays with the final norm, which reads it anyway."""
    save_model(tmp_path, family, **({"num_hidden_layers": 2} if "modernbert" in family else {}))
    model = ("--model", tmp_path, "--pooling", "mean", "--normalize")
    plan = run("plan", *model, "--device", "cuda", env=emulated(90, **OWN)).stdout
    assert (plan.count("linear + gate"), len(re.findall(r"linear (\+ bias )?\+ add", plan))) == (gates, residuals)
    job = ("embed", *model, *texts(sentence(0, 30), sentence(1, 36)))
    bf16 = (*job, "--dtype", "bf16")
    assert_as_good_as_cublas(on_emulator(*bf16, **OWN)[0], on_emulator(*bf16)[0], reference(*job))


@needs_emulator
@pytest.mark.parametrize("device", ["cuda", "reference"])
def test_pre_norm_layers_keep_each_token_s_scale(tmp_path, device):
    save_model(tmp_path, "megatron-bert")
    job = ("embed", "--model", tmp_path, "--text", sentence(0, 30), "--dtype", "fp8", "--device", device)
    fused, plain = (rows(*job, env=emulated(90, **chosen)) for chosen in (OWN, paths()))
    assert error(fused, plain) <= 1e-5


@needs_emulator
def test_overlapping_lanes_leave_a_multiprocessor_to_nccl():
    for overlap, blocks in [("no", 3), ("yes", 2)]:
        got, notes = on_emulator(*TINY, "--tp", 2, "--overlap", overlap, ranks=2, **tuned("64x128"))
        assert_same_vectors(got, reference(*TINY), "fp16")
        assert max(grids(notes)) == blocks


@needs_emulator
def test_graphs_and_early_launches_change_no_bit():
    job = ("embed", "--model", "random:tiny", "--max-length", 16, "--max-batch-tokens", 16)
    job += tuple(texts(*(sentence(n, 14) for n in range(4))))
    got, notes = on_emulator(*job, **paths("deferred-norms", "graphs", "dependent-launch"))
    assert notes["graph launch"] >= 2
    assert notes["early launch"] == launches(notes)
    assert got == on_emulator(*job, **OWN)[0]


@needs_emulator
@pytest.mark.parametrize(
    ("card", "names"), [(80, "hopper-gemm"), (100, "hopper-gemm"), (90, ""), (90, "all,-hopper-gemm")]
)
def test_otherwise_cublas_does_them(card, names):
    _, notes = on_emulator("embed", "--model", "random:tiny", "--text", "a", card=card, BERT_DIST_PATHS=names)
    assert notes["heuristic"] > 0
    assert not grids(notes)


@needs_emulator
@pytest.mark.parametrize(
    ("env", "code", "message"),
    [
        (paths("tile-128x12"), 2, " ".join(f"tile-{tile}" for tile in TILES)),
        (paths("tile-128x128", "tile-64x128"), 2, "forces more than one tile"),
        (paths("deferred-norms", "-hopper-gemm"), 2, "both forces and forbids"),
        ({"BD_EMULATED_FAULT": "no-tensor-maps"}, 1, "driver lacks cuTensorMapEncodeTiled"),
    ],
)
def test_a_refusal_names_its_cause(env, code, message):
    assert message in refusal(*SHORT, "--device", "cuda", "--quiet", code=code, env=emulated(90, **OWN | env))


@needs_gpu
@pytest.mark.parametrize("tuning", ["", *TILES, "separate-norms"])
def test_on_a_card(tuning):
    env = tuned(tuning)
    if "sm_90" not in assert_doctor_passes(1, env=env).stdout:
        pytest.skip("the card is no Hopper")
    # doctor's batches give a block one tile. This one has several for each of 132 blocks.
    job = ("embed", "--model", "random:mini", "--device", "cuda", "--max-batch-tokens", 32768)
    job += tuple(texts(*(sentence(n, 100 + n % 50) for n in range(250))))
    got = rows(*job, env=env)
    assert_as_good_as_cublas(got, rows(*job), rows(*job, "--dtype", "fp32"))
    assert got == rows(*job, env=env)
