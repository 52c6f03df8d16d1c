"""bench/gpu.py, rehearsed on the emulator."""

import subprocess
import sys
from pathlib import Path

from command import BUILD, environment
from cuda.test_cuda import needs_emulator


@needs_emulator
def test_a_card_without_fp8_is_timed_in_the_other_type():
    line = [sys.executable, Path(__file__).parents[2] / "bench" / "gpu.py", "--emulator", "--pieces", "encoder"]
    env = environment({"BD_BUILD": str(BUILD), "BD_EMULATED_GPUS": "80"})
    result = subprocess.run([*line, "--paths", "plain"], capture_output=True, text=True, env=env, timeout=300)
    assert result.returncode == 0, result.stderr
    assert "fp8 is left out" in result.stdout
    rows = [row.split(" | ") for row in result.stdout.splitlines() if "×" in row]
    assert [row[:2] for row in rows] == [[f"| {work}", "auto"] for work in ("1×8", "2×16", "passages", "sentences")]
