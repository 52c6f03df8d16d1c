"""doctor and help. doctor runs the table of kernel cases, so these are the kernels' tests too."""

import re
import subprocess

import pytest
from command import BUILD, PROGRAM, run

CASES = 40


def doctor(*options, **settings):
    report = run("doctor", *options, **settings).stdout
    assert int(re.search(r"(\d+) checks passed and 0 failed", report)[1]) >= CASES
    return report


@pytest.mark.parametrize("products", ["own", "onednn"])
@pytest.mark.parametrize("isa", ["portable", "avx2", "avx512", "avx512-vnni", "avx512-bf16"])
def test_kernels_at_each_instruction_set(isa, products):
    report = doctor("--device", "cpu", "--threads", 3, env={"BERT_DIST_ISA": isa, "BERT_DIST_PRODUCTS": products})
    if f" {isa}," not in report:
        pytest.skip(f"this processor has no {isa}")
    assert f"{products} products" in report.lower()


@pytest.mark.parametrize(
    ("dtype", "checked"),
    [
        (None, {"fp32", "fp16", "bf16", "fp32 int16", "bf16 int16", "fp32 int8", "bf16 int8"}),
        ("auto", {"fp32", "fp16", "bf16", "fp32 int16", "bf16 int16"}),
        ("bf16", {"bf16", "fp32 int16", "bf16 int16"}),
        ("int8", {"fp32", "fp32 int8", "bf16 int8"}),
    ],
)
def test_doctor_checks_every_arithmetic_of_a_dtype(dtype, checked):
    report = doctor("--device", "cpu", *(("--dtype", dtype) if dtype else ()), env={"BERT_DIST_ISA": "avx2"})
    assert {" ".join(found.split()) for found in re.findall(r"ok +(\w+ +(?:int\d+)?)", report)} == checked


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


def test_no_binary_looks_for_libraries_in_the_working_folder():
    for binary in (PROGRAM, *BUILD.glob("libbert_dist*.so")):
        dynamic = subprocess.check_output(["readelf", "--dynamic", binary], text=True)
        for path in re.findall(r"R(?:UN)?PATH.*\[(.*)\]", dynamic):
            assert all(folder.startswith(("/", "$ORIGIN")) for folder in path.split(":")), binary
