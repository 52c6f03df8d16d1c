"""What the command makes of its options and its rows."""

import json
import subprocess

import numpy as np
import pyarrow.parquet as pq
import pytest
from command import PROGRAM, json_lines, refusal, rows, run, texts, write_rows
from input.support import cases
from jobs.models import write_model
from jobs.support import EMBED, TOKENIZE

LONG = "a b c d e f g h i j k l"
REPEATED = {
    "--model random:mini": "--model is given twice",
    "--limit 1 --limit=2": "--limit is given twice",
    "--normalize --normalize no": "--normalize is given twice",
    "--keep-fields a --keep-fields b": "give one list with commas",
    "--model random:tiny --normalize --normalize true --help --help": None,
}


@pytest.mark.parametrize("options", REPEATED)
def test_an_option_has_one_value(options):
    done = subprocess.run([PROGRAM, *EMBED, *options.split()], capture_output=True, text=True, check=False)
    assert done.returncode == (2 if REPEATED[options] else 0)
    assert (REPEATED[options] or "") in done.stderr


def test_a_literal_row_has_no_fields():
    assert "need --input" in refusal(*TOKENIZE, "--text", "a", "--id-field", "id", code=2)


def test_text_fields_are_joined_in_their_order(tmp_path):
    source = write_rows(tmp_path / "in.jsonl", [{"text": "b c", "title": "a", "note": "d"}])
    job = [*TOKENIZE, "--input", source, "--text-field", "title", "--text-field"]
    assert rows(*job, "text") == rows(*TOKENIZE, "--text", "a b c")
    assert rows(*job, "text", "--pair-field", "note") == rows(*TOKENIZE, "--text", "a b c", "--pair", "d")
    run(*job, "text", "--output", f"{tmp_path}/out/")
    assert 'was "text" and is now "note"' in refusal(*job, "note", "--output", f"{tmp_path}/out/", code=2)


@pytest.fixture(scope="module")
def classify(tmp_path_factory):
    folder = write_model(tmp_path_factory.mktemp("model"), labels=2)
    return ["classify", "--model", folder, "--device", "cpu", "--dtype", "fp32"]


READINGS = {
    "a query beside the text": ("text,date,user,sentiment,query", "--text-field text", ["text"]),
    "the same as a pair": ("text,query", "--text-field query --pair-field text", ["query", "text"]),
    "a currency pair": ("text,pair", "--text-field text", ["text"]),
    "a text beside a pair": ("body,sentence1,sentence2", "--text-field body", ["body"]),
    "QNLI": ("question,sentence,label", "--text-field question --pair-field sentence", ["question", "sentence"]),
    "BoolQ": ("question,passage,label", "--text-field question --pair-field passage", ["question", "passage"]),
    "ReCoRD": ("passage,query,answers", "--text-field passage --pair-field query", ["passage", "query"]),
    "a hypothesis beside the text": ("Text,Hypothesis", "--text-field text", ["Text"]),
    "a stated second text": ("text,text_pair", "", ["text", "text_pair"]),
    "two sentences": ("sentence1,sentence2,label", "", ["sentence1", "sentence2"]),
}


@pytest.mark.parametrize(("header", "answer", "used"), **cases(READINGS))
def test_classify_asks_where_a_text_and_a_pair_both_fit(tmp_path, classify, header, answer, used):
    source = tmp_path / "in.csv"
    source.write_text(header + "\n" + header.replace(",", " a,") + " a\n")
    if answer:
        assert "may be one text, or the pair" in refusal(*classify, "--input", source)
    result = run(*classify, "--input", source, *answer.split())
    literal = [word for option, name in zip(["--text", "--pair"], used, strict=False) for word in (option, f"{name} a")]
    assert json_lines(result.stdout) == rows(*classify, *literal)
    assert answer or f'the text is "{used[0]}", paired with "{used[1]}"' in result.stderr


@pytest.mark.parametrize("names", ["premise hypothesis", "question1 question2", "paragraph question answer"])
def test_classify_takes_no_half_of_another_pair(tmp_path, classify, names):
    source = write_rows(tmp_path / "in.jsonl", [dict.fromkeys(names.split(), "a") | {"label": 0}])
    assert "--text-field" in refusal(*classify, "--input", source)


CUT = {
    "embed": [*EMBED, *texts("a", LONG)],
    "tokenize": [*TOKENIZE, *texts("a", LONG)],
    "a pair": [*TOKENIZE, "--text", "a", "--pair", "a", "--pair", LONG],
    "fill-mask": ["fill-mask", "--model", "random:tiny", *texts("[MASK]", "[MASK] " + LONG)],
    "a question": ["answer", "--model", "random:tiny", *texts("a", LONG), "--pair", LONG, "--pair", LONG],
}


@pytest.mark.parametrize("job", **cases(CUT))
def test_a_row_that_was_cut_says_so(job):
    assert [row.get("truncated") for row in rows(*job, "--max-length", 9)] == [None, True]


def test_every_output_tells_which_rows_were_cut(tmp_path):
    source = write_rows(tmp_path / "in.jsonl", ["a", LONG, {"input_ids": [5] * 10}])
    job = [*EMBED, "--input", source, "--max-length", 9, "--output"]
    run(*job, tmp_path / "v.npy")
    assert len(np.load(tmp_path / "v.npy")) == 3
    marks = [row.get("truncated") for row in json_lines((tmp_path / "v.npy.ids.jsonl").read_text())]
    assert marks == [None, True, True]
    run(*job, tmp_path / "v.parquet")
    assert pq.read_table(tmp_path / "v.parquet")["truncated"].to_pylist() == [False, True, True]


def test_thousands_of_fields_reach_parquet(tmp_path):
    kept = {f"k{i}": i for i in range(1000)}
    source = write_rows(tmp_path / "in.jsonl", [kept | {"text": "a"}])
    run(*TOKENIZE, "--input", source, "--keep-fields", ",".join(kept), "--output", tmp_path / "v.parquet")
    assert pq.read_table(tmp_path / "v.parquet", columns=list(kept)).to_pylist() == [kept]


def test_standard_input_needs_a_launcher_that_is_known_to_deliver_it(tmp_path):
    another_launcher = {"ranks": 1, "prefix": ["env", "-u", "OMPI_MCA_orte_launch"]}
    job = [*TOKENIZE, "--output", "-", "--input"]
    assert "a named pipe" in refusal(*job, "-", input=json.dumps({"text": "a"}), code=2, **another_launcher)
    assert len(rows(*job, write_rows(tmp_path / "in.jsonl", ["a"]), **another_launcher)) == 1
