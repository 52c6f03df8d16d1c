"""Sizes at which memory and 32-bit offsets would show."""

import shutil

import numpy as np
import pytest
from command import rows, run, texts
from jobs.models import write_model
from jobs.support import assert_same_vectors, stats_of


def write_numbers(path, count):
    path.write_text("".join(f"{i}\n" for i in range(count)))
    return path


@pytest.mark.parametrize("output", ["out.npy", "out/"])
def test_peak_memory_does_not_grow_with_the_rows(tmp_path, output):
    job = [
        "embed",
        "--model",
        write_model(tmp_path / "model"),
        "--device",
        "cpu",
        "--output",
        f"{tmp_path}/{output}",
        "--overwrite",
    ]
    peaks = []
    for count in (100_000, 1_000_000):
        stats = stats_of(*job, "--input", write_numbers(tmp_path / "in.txt", count), folder=tmp_path, ranks=2)
        assert stats["rows"] == count
        peaks.append(np.array([rank["peak_bytes"] for rank in stats["ranks"]]))
    print("peak bytes", peaks)
    assert (peaks[1] <= 1.1 * peaks[0]).all()


def test_an_output_over_4_gib(tmp_path):
    if shutil.disk_usage(tmp_path).free < 10 << 30:
        pytest.skip("needs 10 GiB of disk")
    count, output = 135_000, tmp_path / "out.npy"
    job = ["embed", "--model", write_model(tmp_path / "model", width=8192), "--dtype", "fp32"]
    try:
        run(*job, "--input", write_numbers(tmp_path / "in.txt", count), "--output", output, ranks=2)
        vectors = np.load(output, mmap_mode="r")
        assert output.stat().st_size == 128 + count * 8192 * 4 > 4 << 30
        chosen = [*range(0, count, 9001), 65535, 65536, 131071, 131072, count - 1]
        assert_same_vectors(vectors[chosen], np.array([row["embedding"] for row in rows(*job, *texts(*chosen))]))
    finally:
        output.unlink(missing_ok=True)


def test_a_ten_megabyte_row_is_its_first_tokens(tmp_path):
    job = ["tokenize", "--model", "random:tiny", "--input", "-"]
    assert rows(*job, input="a few words " * 850_000) == rows(*job, input="a few words " * 200)
