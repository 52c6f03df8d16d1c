"""Calls to the driver."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(os.environ.get("BD_BUILD", "build")).resolve()
DRIVER = BUILD / "input_driver"
SHARED_DATA = Path(__file__).resolve().parents[3] / "shared/data"


@dataclass
class Result:
    code: int
    message: str
    records: list

    @property
    def rows(self):
        assert self.code == 0, self.message
        return [record for record in self.records if "chunk" not in record]

    @property
    def chunks(self):
        assert self.code == 0, self.message
        return [record for record in self.records if "chunk" in record]

    @property
    def texts(self):
        """None for a bad row."""
        return [row.get("text") for row in self.rows]

    @property
    def fields(self):
        return [json.loads("{" + row["fields"][1:] + "}", parse_constant=not_json) for row in self.rows]

    def assert_refused(self, *words, code=1):
        assert self.code == code, self.message
        for word in words:
            assert word in self.message


def not_json(constant):
    raise ValueError(constant)


def run(*arguments, **keywords):
    done = subprocess.run([DRIVER, *map(str, arguments)], capture_output=True, check=False, **keywords)
    assert done.returncode in (0, 1, 2), done.stderr
    assert b"Sanitizer" not in done.stderr
    return Result(done.returncode, done.stderr.decode(), [json.loads(line) for line in done.stdout.splitlines()])


def read(folder, name, content, options=""):
    """The name "-" pipes the content in."""
    data = content.encode() if isinstance(content, str) else content
    if name == "-":
        return run(*options.split(), "-", input=data)
    (folder / name).write_bytes(data)
    return run(*options.split(), folder / name)


def cases(table):
    """Arguments for parametrize, from a dictionary whose keys name the cases."""
    return {"argvalues": list(table.values()), "ids": list(table)}
