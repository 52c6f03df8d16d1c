"""Runs the built command, alone or under mpirun."""

import json
import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("BD_BUILD", ROOT / "build"))
PROGRAM = BUILD / "bert_dist"
SAMPLE_DATA = ROOT.parent / "shared" / "data"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BERT_BASE = "google-bert/bert-base-uncased"
FREE_TEXT = {"--text", "--pair", "--prompt"}
LISTS = {"--text", "--pair", "--input", "--text-field"}
# How the command says what it made of an input.
GUESS = re.compile(r"bert_dist: (the text is |.* (is|are) read as )")

# Tests start more ranks than a small machine has cores, and may run as root.
MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}


def environment(extra=None):
    return os.environ | MPI_SETTINGS | (extra or {})


def overridden(arguments):
    """Tests build on shared lists of options, so a later value replaces an earlier one. The command refuses both."""
    words, kept = [str(word) for word in arguments], []
    while words:
        word = words.pop(0)
        takes_value = word in FREE_TEXT or (word.startswith("--") and words and not words[0].startswith("--"))
        value = [words.pop(0)] if takes_value and words else []
        if word.startswith("--") and "=" not in word and word not in LISTS:
            kept = [option for option in kept if option[0] != word]
        kept.append([word, *value])
    return [word for option in kept for word in option]


def command_line(*arguments, ranks=None, prefix=()):
    """With `ranks` None there is no launcher. `prefix` wraps each rank."""
    launcher = ["mpirun", "-np", ranks] if ranks else []
    return [str(word) for word in (*launcher, *prefix, PROGRAM, *overridden(arguments))]


def attempt(*arguments, ranks=None, prefix=(), env=None, timeout=300, **more):
    if "input" not in more:
        more.setdefault("stdin", subprocess.DEVNULL)
    line = command_line(*arguments, ranks=ranks, prefix=prefix)
    return subprocess.run(line, capture_output=True, text=True, env=environment(env), timeout=timeout, **more)


def run(*arguments, **settings):
    result = attempt(*arguments, **settings)
    assert result.returncode == 0, f"{result.args}\n{result.stdout[-4000:]}\n{result.stderr[-4000:]}"
    return result


def refusal(*arguments, code=1, **settings):
    """The one line with which the command fails."""
    result = attempt(*arguments, **settings)
    assert result.returncode == code, f"{result.args} gave {result.returncode}\n{result.stderr}"
    # mpirun's event library now and then adds a warning of its own as it ends the ranks.
    lines = [line for line in result.stderr.splitlines() if not line.startswith("[warn] Epoll")]
    lines = [line for line in lines if "its pooling is taken to be" not in line]
    lines = [line for line in lines[:-1] if not GUESS.match(line)] + lines[-1:]
    assert len(lines) == 1, result.stderr
    assert lines[0].startswith("bert_dist: ")
    return lines[0]


def json_lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


def rows(*arguments, **settings):
    """The JSON lines on standard output."""
    return json_lines(run(*arguments, **settings).stdout)


def write_rows(path, records):
    """Texts or objects, as JSON lines."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps({"text": r} if isinstance(r, str) else r) + "\n" for r in records))
    return path


def texts(*items):
    return [word for item in items for word in ("--text", item)]
