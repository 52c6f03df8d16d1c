"""The terminal, the loader and the transports that a job finds itself among."""

import json
import re
import subprocess

import pytest
from command import PROGRAM, attempt, command_line, environment, json_lines, refusal, run, write_rows
from jobs.models import write_model
from jobs.support import EMBED, TOKENIZE

# ESC, the one-character CSI, line breaks, DEL, a right-to-left override, and a byte that is not UTF-8.
ODD = "a\x1b[2J\x9b2J\n\r\u2028\x7f\u202e\udcffé"
SHOWN = r"a\u001b[2J\u009b2J\u000a\u000d\u2028\u007f\u202e\xffé"
IN_JSON = ODD.replace("\udcff", r"\xff")


def test_an_error_quotes_odd_names_as_text(tmp_path):
    assert SHOWN in refusal("embed", "--model", f"./{ODD}", "--text", "a")
    assert SHOWN in refusal(*EMBED, "--input", ODD)
    (tmp_path / "in.csv").write_text('"a\x1b\x9b\nb",c\n1,2\n')
    message = refusal(*EMBED, "--input", tmp_path / "in.csv", "--header", 1, "--text-field", "d")
    assert r"a\u001b\u009b" in message


def test_skipped_rows_of_an_oddly_named_file_are_json(tmp_path):
    write_rows(tmp_path / f"{ODD}.jsonl", ["a", {"text": None}])
    job = [*TOKENIZE, "--input", f"{ODD}.jsonl", "--on-error", "skip"]
    run(*job, "--output", "out.jsonl", cwd=tmp_path)
    (listed,) = json_lines((tmp_path / "out.jsonl.errors.jsonl").read_text())
    assert listed["input_file"] == f"{IN_JSON}.jsonl"
    assert json.loads(re.search(r"skipped (\{.*)", run(*job, cwd=tmp_path).stderr)[1]) == listed


def test_reports_show_an_odd_model_name_as_text(tmp_path):
    write_model(tmp_path / ODD)
    model = ["--model", f"./{ODD}", "--dtype", "bf16"]
    assert SHOWN in run("plan", *model, "--hardware", "h100", "--dot", "g", cwd=tmp_path).stdout
    assert SHOWN.replace("\\", "\\\\") in (tmp_path / "g").read_text()
    options = ["--device", "cpu", "--json", "json", "--html", "html"]
    assert SHOWN in run("bench", *model, "--shapes", "1x8", "--seconds", 0.01, *options, cwd=tmp_path).stdout
    assert json.loads((tmp_path / "json").read_text())["model"] == f"./{IN_JSON}"
    assert SHOWN in (tmp_path / "html").read_text()


def test_an_odd_host_name_leaves_stats_and_traces_json(tmp_path):
    if subprocess.run(["unshare", "--uts", "true"], capture_output=True).returncode:
        pytest.skip("a host name of its own needs root")
    renamed = ["unshare", "--uts", "sh", "-ec", r'printf "h\377" >/proc/sys/kernel/hostname; exec "$@"', "sh"]
    run(*EMBED, "--text", "a", "--stats", tmp_path / "stats", prefix=renamed)
    assert json.loads((tmp_path / "stats").read_text())["ranks"][0]["host"] == r"h\xff"
    run("bench", *EMBED[1:], "--shapes", "1x8", "--seconds", 0.01, "--trace", tmp_path / "trace", prefix=renamed)
    assert json.loads((tmp_path / "trace").read_text())["traceEvents"][0]["args"]["name"] == r"rank 0 on h\xff"


def test_every_heartbeat_is_received_under_ucx():
    """UCX warns of each message that is left over at the end."""
    if "pml: ucx" not in subprocess.run(["ompi_info"], capture_output=True, text=True).stdout:
        pytest.skip("this Open MPI has no UCX")
    ucx = {
        "OMPI_MCA_pml": "ucx",
        "OMPI_MCA_pml_ucx_tls": "any",
        "OMPI_MCA_pml_ucx_devices": "any",
        "UCX_TLS": "sm,self",
    }
    slow = subprocess.Popen(["sh", "-c", "echo a; sleep 2; echo b"], stdout=subprocess.PIPE)
    result = run(*TOKENIZE, "--input", "-", "--output", "-", "--timeout", 4, ranks=3, env=ucx, stdin=slow.stdout)
    assert [row["row"] for row in json_lines(result.stdout)] == [0, 1]
    assert "not matched" not in result.stderr


def test_started_through_the_loader(tmp_path):
    """Parquet is a module, which has to be found beside the program. Ranks compare the program, not the loader."""
    loader = re.search(rb"/lib[\w/-]*/ld-linux[\w.-]+", PROGRAM.read_bytes())[0].decode()
    prefix = [loader, "--library-path", tmp_path]
    run(*TOKENIZE, "--text", "", "--output", tmp_path / "out.parquet", prefix=prefix)
    job = [*TOKENIZE, "--text", "a"]
    line = [*command_line(*job, ranks=1, prefix=prefix), ":", "-np", "1", *command_line(*job)]
    assert len(json_lines(subprocess.check_output(line, env=environment(), text=True))) == 1


@pytest.mark.parametrize(("option", "words"), [("--version", "bert_dist "), ("--help", "Usage")])
@pytest.mark.parametrize(
    "launcher", [{"SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_ID": "0"}, {"PMI_SIZE": "4", "PMI_RANK": "2"}]
)
def test_version_and_help_need_no_mpi(option, words, launcher):
    result = attempt(option, env=launcher)
    assert (result.returncode, result.stderr) == (0, "")
    assert words in result.stdout
