"""Unfinished jobs of 0.2.0, under the rules that have changed since.

Each folder of stored/0.2.0/ was made there by that release, which stopped at the bad row of z.jsonl:

    bert_dist tokenize --model random:tiny --input in ../z.jsonl --output OUTPUT OPTIONS
"""

import os
import shutil
from pathlib import Path

import pytest
from command import attempt, json_lines, rows, run
from jobs.support import TOKENIZE, contents, stats_of

FILE, FOLDER = "out.jsonl", "out/"
READ_DIFFERENTLY = "or 0.2.0 read"
OPTIONS = {"cut": ["--max-length", 4], "two-fields": ["--text-field", "title", "--text-field", "text"]}
TOUCHED = [
    ("empty-record", FILE, READ_DIFFERENTLY),
    ("empty-record", FOLDER, READ_DIFFERENTLY),
    ("spark", FILE, READ_DIFFERENTLY),
    ("joined-boms", FILE, READ_DIFFERENTLY),
    ("two-fields", FILE, 'text_field was "text" and is now "title"'),
]


def job_in(tmp_path, case):
    shutil.copytree(Path(__file__).parent / "stored/0.2.0", tmp_path, dirs_exist_ok=True)
    options = [*OPTIONS.get(case, []), "--on-error", "skip"]
    return tmp_path / case, [*TOKENIZE, "--input", "in", "../z.jsonl", *options]


def assert_as_if_fresh(folder, job, output):
    run(*job, "--output", "fresh-" + output, cwd=folder)
    names = [""] if output == FILE else [name for name in os.listdir(folder / "fresh-out") if name[0] not in "._"]
    assert names
    for name in names:
        assert (folder / output / name).read_text() == (folder / f"fresh-{output}" / name).read_text()


@pytest.mark.parametrize(
    ("case", "output", "finished_rows"), [("untouched", FILE, 8), ("untouched", FOLDER, 8), ("cut", FILE, 2)]
)
def test_a_job_whose_rows_keep_their_numbers_is_continued(tmp_path, output, case, finished_rows):
    folder, job = job_in(tmp_path, case)
    assert stats_of(*job, "--output", output, folder=tmp_path, cwd=folder)["resumed_rows"] == finished_rows
    assert_as_if_fresh(folder, job, output)


@pytest.mark.parametrize(("case", "output", "words"), TOUCHED)
def test_any_other_stops_and_loses_nothing(tmp_path, case, output, words):
    folder, job = job_in(tmp_path, case)
    before = {name: data for name, data in contents(folder).items() if data and "_manifest" not in name}
    result = attempt(*job, "--output", output, cwd=folder)
    assert result.returncode == 2
    assert words in result.stderr
    assert before.items() <= contents(folder).items()
    run(*job, "--output", output, "--overwrite", cwd=folder)
    assert_as_if_fresh(folder, job, output)


def test_a_finished_file_with_unmarked_cuts_stays_with_a_notice(tmp_path):
    folder, job = job_in(tmp_path, "cut")
    before = (folder / "out/a.jsonl").read_text()
    assert "do not mark the rows that were cut" in run(*job, "--output", FOLDER, cwd=folder).stderr
    assert (folder / "out/a.jsonl").read_text() == before


def test_rows_that_this_release_cut_are_continued(tmp_path):
    folder, job = job_in(tmp_path, "cut")
    assert attempt(*job, "--output", "new.jsonl", "--on-error", "stop", cwd=folder).returncode == 1
    assert stats_of(*job, "--output", "new.jsonl", folder=tmp_path, cwd=folder)["resumed_rows"] == 2
    assert json_lines((folder / "new.jsonl").read_text()) == rows(*job, cwd=folder)
