"""doctor, plan, bench and help. doctor runs the table of kernel cases, so these are the kernels' tests too."""

import re

import pytest
from command import BERT_BASE, refusal, run

CASES = 40


def doctor(*options, **settings):
    report = run("doctor", *options, **settings).stdout
    assert int(re.search(r"(\d+) checks passed and 0 failed", report)[1]) >= CASES
    return report


@pytest.mark.parametrize("products", ["own", "onednn"])
@pytest.mark.parametrize("isa", ["portable", "avx2", "avx512", "avx512-bf16"])
def test_kernels_at_each_instruction_set(isa, products):
    report = doctor("--device", "cpu", "--threads", 3, env={"BERT_DIST_ISA": isa, "BERT_DIST_PRODUCTS": products})
    if f" {isa}," not in report:
        pytest.skip(f"this processor has no {isa}")
    assert f"{products} products" in report.lower()


@pytest.mark.parametrize(("device", "ranks"), [("cpu", 2), ("cpu", 5), ("cpu", 6), ("cpu", 7), ("reference", 4)])
def test_sharded_kernels_and_collectives(device, ranks):
    report = doctor("--device", device, ranks=ranks)
    assert len(re.findall(r"rank \d on ", report)) == ranks
    assert re.search(r"ok +fp32 +all-reduce", report)
    assert re.search(r"ok +fp32 +all-gather", report)


def test_no_command_runs_doctor_and_shows_an_example():
    report = run(ranks=2).stdout
    assert report.count("0 failed") == report.count("bert_dist embed") == 1


def test_help_and_version_appear_once():
    assert run("--help", ranks=3).stdout.count("Usage") == 1
    assert re.fullmatch(r"bert_dist \d+\.\d+\.\d+\n", run("--version", ranks=3).stdout)
    text = run("fill-mask", "--help").stdout
    assert "--top-k" in text
    assert "--pooling" not in text


def test_plan_shows_placements_collectives_and_fused_steps():
    options = ["--task", "fill-mask", "--device", "cpu", "--dtype", "fp32", "--max-batch-tokens", 1000]
    plan = run("plan", "--model", BERT_BASE, "--ranks", 8, "--tp", 4, *options).stdout
    assert "data 2 x tensor 4" in plan
    assert re.search(r"23\.4 MB +\(B, S0\) +fp32 \[30522, 768\] +embeddings.word_embeddings.weight", plan)
    assert re.search(r"\(B, B\) +fp32 \[512, 768\] +embeddings.position_embeddings.weight", plan)
    assert len(re.findall(r"linear +\(S0, P\)", plan)) == 24
    assert plan.count(f"all-reduce, {1000 * 768 * 4} bytes") == 23
    assert plan.count(f"all-reduce, {512 * 768 * 4} bytes") == 2  # the last layer's, on masked rows alone
    assert plan.count("bias + add + layer-norm") == 24
    assert plan.count("all-gather") == plan.count("linear + bias + top-k") == 1


def test_the_default_split_is_the_smallest_that_fits():
    assert "data 4 x tensor 1: the model fits" in run("plan", "--model", "random:tiny", "--ranks", 4).stdout
    options = ["--device", "cpu", "--dtype", "fp32", "--threads", 1]
    size, unit = re.search(r"which has ([\d.]+) (.)B", run("plan", "--model", "random:tiny", *options).stdout).groups()
    ranks = 4 * round(float(size) * {"M": 1e6, "G": 1e9, "T": 1e12}[unit] / 4e9)  # 1 GB each, for 1.3 GB of weights
    large = ["plan", "--model", "random:large", "--ranks", ranks, *options]
    assert "x tensor 2: the smallest split" in run(*large).stdout
    assert "--tp 2 would fit" in refusal(*large, "--tp", 1)
    assert "do not fit in memory, so they have" in run(*large, "--tp", 2, "--max-batch-tokens", 2**20).stderr


def test_bench_counts_every_replica():
    report = run("bench", "--model", "random:tiny", "--shapes", "1x8,3x40", "--seconds", 1, "--tp", 2, ranks=4).stdout
    found = re.findall(r"(\d+)x(\d+) +\d+ +([\d.]+) +([\d.]+) +(\d+)", report)
    assert [shape[:2] for shape in found] == [("1", "8"), ("3", "40")]
    for rows, length, median, p99, rate in found:
        assert float(median) <= float(p99)
        assert int(rate) > int(rows) * int(length) / (float(median) + 0.001) * 1000
