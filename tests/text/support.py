"""Calls the program built from driver.c."""

import os
import struct
import subprocess
from pathlib import Path

DRIVER = Path(os.environ.get("BD_BUILD", "build")).resolve() / "tests/text/tokenizer_driver"


def call_driver(folder, texts, limit, *modes):
    framed = b"".join(struct.pack("I", len(raw)) + raw for raw in map(str.encode, texts))
    done = subprocess.run([DRIVER, folder, str(limit), *modes], input=framed, capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout
