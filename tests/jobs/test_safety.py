"""Inputs and the user's other files are never lost, and a job's own files are never read as rows."""

import json
import subprocess

import pytest
from command import attempt, command_line, json_lines, refusal, rows, run, write_rows
from jobs.support import EMBED, TOKENIZE, contents, fault

RECORDS = [{"id": i, "text": f"word {i}"} for i in range(3)]


@pytest.fixture(autouse=True)
def in_a_folder_with_an_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "in/a.jsonl", RECORDS)


@pytest.mark.parametrize(
    ("file", "options", "words"),
    [
        ("in/b.jsonl", "--input in --output in/b.jsonl --overwrite", "in/b.jsonl is also an input"),
        ("in/b.jsonl", "--input in --output ./in/ --overwrite", "in is also an input"),
        ("v.npy.ids.jsonl", "--input v.npy.ids.jsonl --output v.npy --overwrite", "is also an input"),
        ("o/a.npy.ids.jsonl", "--input in o/a.npy.ids.jsonl --output o/ --overwrite", "is also an input"),
        ("in/in/a.txt", "--input in --output ./ --format jsonl --overwrite", "in/a.jsonl is also an input"),
        ("v.npy.errors.jsonl", "--input in --output v.npy", "v.npy.errors.jsonl already exists"),
        ("in/a.part-00000.jsonl", "--input in --output o/", "and a part of in/a.jsonl"),
        (f"in/{'n' * 240}.jsonl", "--input in --output o/", "is too long"),
        ("notes.txt", "--input in --output v.npy --stats notes.txt", "notes.txt already exists"),
        ("notes.txt", "--input in --output v.npy --stats ./v.npy --overwrite", "the same file"),
        ("notes.txt", "--input in --output v.npy --stats in/../v.npy.ids.jsonl", "the same file"),
        ("notes.txt", "--input in --output o/ --stats o/_manifest.json", "the same file"),
        ("notes.txt", "--input in --output v.npy --stats -", "--stats takes a file"),
    ],
    ids=lambda value: value[:60],
)
def test_refused_before_the_model_loads(tmp_path, file, options, words):
    write_rows(tmp_path / file, RECORDS)
    before = contents(tmp_path)
    assert words in refusal("embed", "--model", "./absent", *options.split(), code=2)
    assert contents(tmp_path) == before


def test_a_name_that_leaves_no_room_for_side_files():
    assert "File name too long" in refusal(
        "embed", "--model", "./absent", "--text", "a", "--output", "n" * 243 + ".npy"
    )


def test_standard_output_is_not_appended_to_an_input(tmp_path):
    with open("in/a.jsonl", "a") as source:
        result = subprocess.run(command_line(*EMBED, "--input", "in"), stdout=source, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (2, "bert_dist: standard output is also an input\n")


def test_another_jobs_results_are_not_removed_while_they_are_the_input(tmp_path):
    run(*TOKENIZE, "--input", "in", "--output", "tok/")
    before = contents(tmp_path)
    assert "is also an input" in refusal(*EMBED, "--input", "tok/a.jsonl", "--output", "tok/", "--overwrite", code=2)
    assert contents(tmp_path) == before


def test_tokenized_folders_can_be_embedded(tmp_path):
    write_rows(tmp_path / "in/b.jsonl", [{"text": None}])
    run(*TOKENIZE, "--input", "in", "--output", "tok/", "--on-error", "skip", "--stats", "tok/stats.json")
    assert rows(*EMBED, "--input", "tok") == rows(*EMBED, "--input", "in/a.jsonl")


def test_side_files_in_an_input_folder_are_not_rows(tmp_path):
    job = [*EMBED, "--input", "in", "--stats", "in/stats.json"]
    run(*job, "--output", "in/v.npy")
    attempt(*job, "--output", "in/w.parquet", env=fault(KILL_AT="w.parquet"))
    assert (
        "passed over 3 files or folders of bert_dist's own" in run(*job, "--output", "in/v.npy", "--overwrite").stderr
    )
    assert json.loads((tmp_path / "in/stats.json").read_text())["rows"] == 3


def test_an_output_folder_within_the_input_is_announced(tmp_path):
    write_rows(tmp_path / "in/sub/b.jsonl", RECORDS)
    assert (
        "in/sub is the output, so nothing in it is read" in run(*EMBED, "--input", "in", "--output", "in/sub/").stderr
    )


def test_a_linked_output_is_followed(tmp_path):
    (tmp_path / "big").mkdir()
    (tmp_path / "v.jsonl").symlink_to("big/real.jsonl")
    for options in ([], ["--overwrite"]):
        run(*EMBED, "--input", "in", "--output", "v.jsonl", *options)
        assert (tmp_path / "v.jsonl").is_symlink()
        assert len(json_lines((tmp_path / "big/real.jsonl").read_text())) == 3


@pytest.mark.parametrize("options", [[], ["--limit", 2]])
def test_the_same_command_completes_a_job_killed_among_its_renames(tmp_path, options):
    job = [*EMBED, "--input", "in", "--output", "v.npy", *options]
    run(*job)
    want = contents(tmp_path)
    for name in ("v.npy", "v.npy.ids.jsonl"):
        (tmp_path / name).unlink()
    assert attempt(*job, env=fault(KILL_AT="v.npy")).returncode < 0
    assert "an earlier run had finished" in run(*job).stderr
    assert contents(tmp_path) == want


@pytest.mark.parametrize("change", ["options", "more rows", "the user's file"])
def test_a_recovered_output_does_not_pass_for_another(tmp_path, change):
    job = [*EMBED, "--input", "in", "--output", "v.jsonl"]
    assert attempt(*job, env=fault(KILL_AT="v.jsonl")).returncode < 0
    job += ["--pooling", "cls"] if change == "options" else []
    if change == "more rows":
        write_rows(tmp_path / "in/a.jsonl", RECORDS * 2)
    if change == "the user's file":
        (tmp_path / "v.jsonl").write_text("mine")
    result = attempt(*job)
    assert result.returncode == 2
    assert "v.jsonl already exists" in result.stderr
    assert ((tmp_path / "v.jsonl").read_text() == "mine") == (change == "the user's file")
    run(*job, "--overwrite")
    assert json_lines((tmp_path / "v.jsonl").read_text()) == rows(*job, "--output", "-")
