"""What cuBLASLt refuses, or is known to get wrong, still gives the right numbers."""

import pytest
from command import attempt, json_lines, refusal, run, texts
from cuda.test_cuda import (
    GRAPHS,
    ONE_ROW,
    assert_same_rankings,
    assert_same_vectors,
    emulated,
    logged,
    needs_emulator,
    reference,
    sentence,
)
from cuda.test_fp8 import LOWEST_MEAN_COSINE, mean_cosine

pytestmark = needs_emulator

# Three batches of one size, of which graphs capture the second.
JOB = ("embed", "--model", "random:tiny", "--max-length", 16, "--max-batch-tokens", 16)
JOB += tuple(texts(*(sentence(n, 14) for n in range(3))))


@pytest.mark.parametrize(
    ("flaw", "dtype", "library_sums"),
    [
        ("refuses-all", "fp32", False),
        ("refuses-all", "bf16", False),
        ("refuses-all", "fp8", False),
        ("refuses-to-run", "fp16", False),
        ("refuses-extras", "fp16", True),
        ("refuses-extras", "fp8", True),
    ],
)
def test_a_refused_product_has_a_fallback_also_in_a_graph(flaw, dtype, library_sums):
    env = emulated(90, BD_EMULATED_BLAS=flaw, BD_EMULATED_LOG="1", **GRAPHS)
    result = run(*JOB, "--dtype", dtype, "--device", "cuda", env=env)
    assert "graph launch" in result.stderr
    assert ("product by algorithm" in result.stderr) == library_sums
    assert result.stderr.count("so a much slower kernel does") == (0 if library_sums else 1)
    if dtype == "fp8":
        assert mean_cosine(json_lines(result.stdout), reference(*JOB)) >= LOWEST_MEAN_COSINE
    else:
        assert_same_vectors(json_lines(result.stdout), reference(*JOB), dtype)


def test_a_refused_product_with_a_vector_goes_unmentioned():
    job = ("fill-mask", "--model", "random:tiny", "--text", "a [MASK]", "--dtype", "fp32", "--quiet")
    result = run(*job, "--device", "cuda", env=emulated(90, BD_EMULATED_BLAS="refuses-vectors"))
    assert result.stderr == ""
    assert_same_rankings(json_lines(result.stdout), reference(*job, "--top-k", 50), "fp32")


def test_a_share_of_the_card_is_given_up_if_it_is_refused():
    options = ("--dtype", "fp32", "--max-batch-tokens", 32, "--tp", 2, "--overlap")
    output, notes = logged(*JOB, *options, ranks=2, BD_EMULATED_BLAS="refuses-extras")
    assert notes["product beside a collective"] > 0
    assert_same_vectors(json_lines(output), reference(*JOB), "fp32")


def test_algorithm_66_is_used_only_where_its_splits_divide_the_sum():
    output, notes = logged(*JOB, "--dtype", "fp32", "--tp", 4, ranks=4, BD_EMULATED_BLAS="algorithm-66")
    assert notes["product by algorithm 1"] > 0
    assert notes["product by algorithm 2"] > 0
    assert_same_vectors(json_lines(output), reference(*JOB), "fp32")


def test_fp8_on_ada_needs_a_cublas_that_has_it():
    job = (*ONE_ROW, "--dtype", "fp8")
    assert "on sm_89 cuBLAS 12.1.3" in refusal(*job, code=2, env=emulated(89, BD_EMULATED_BLAS="version-12.1.0"))
    run(*job, env=emulated(90, BD_EMULATED_BLAS="version-12.1.0"))


def test_doctor_gives_fp8_a_verdict_of_its_own():
    env = emulated(89, BD_EMULATED_BLAS="wrong-fp8", BERT_DIST_PATHS="none")
    result = attempt("doctor", "--device", "cuda", "--dtype", "fp8", env=env)
    assert result.returncode == 1
    assert "only checks of fp8 failed" in result.stderr
