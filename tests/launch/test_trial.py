"""How --dtype auto chooses its numerics, remembers them and keeps to them."""

import json
import os
import subprocess

import numpy as np
import pytest
import torch
from command import PROGRAM, attempt, environment, json_lines, refusal, run, texts, write_rows
from corpus import SENTENCES
from cuda.test_cuda import emulated, needs_emulator
from families.models import save_model

OWN, ONEDNN = ({"BERT_DIST_PRODUCTS": products} for products in ("own", "onednn"))


def plan_line(*options, **settings):
    plan = run("plan", "--device", "cpu", *options, **settings).stdout
    return plan.split("\nNumerics ")[1].split("\n")[0]


needs_bf16 = pytest.mark.skipif(
    plan_line("--model", "random:tiny").startswith("fp32"), reason="auto is fp32 on this processor"
)


@pytest.fixture(autouse=True)
def verdicts(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/bert_dist/verdicts"


def save(folder, offset=0, task="embed", family="bert", **sizes):
    """All of a layer's inputs lie around `offset`, which its weights cancel, but which leaves them fewer bits."""
    model = save_model(folder, family, task, **sizes)
    with torch.no_grad():
        for layer in model.base_model.encoder.layer if offset else ():
            layer.attention.output.LayerNorm.bias += offset
            layer.intermediate.dense.weight -= layer.intermediate.dense.weight.mean(dim=1, keepdim=True)
    model.save_pretrained(folder)
    return folder


# An offset, and the first numerics that hold it.
OFFSETS = {"int16+bf16": 0, "int16+fp32": 64, "fp32": 2048}


def job(tmp_path, *arguments, env=OWN, **settings):
    """The name of its numerics, its notices and its records."""
    result = run(*arguments, "--device", "cpu", "--stats", tmp_path / "stats.json", env=env, **settings)
    notices = [line for line in result.stderr.splitlines() if " runs " in line or "exact" in line]
    return json.loads((tmp_path / "stats.json").read_text())["numerics"]["name"], notices, json_lines(result.stdout)


def embed(tmp_path, model, *options, **settings):
    return job(tmp_path, "embed", "--model", model, "--normalize", *texts(*SENTENCES), *options, **settings)


def vectors(records):
    return np.array([record["embedding"] for record in records])


@pytest.mark.parametrize(
    ("dtype", "env", "line"),
    [
        ("fp32", OWN, "fp32: products and weights fp32, operands fp32, collectives fp32, residuals fp32, tables fp32"),
        (
            "bf16",
            ONEDNN,
            "bf16: products and weights bf16, operands bf16, collectives fp32, residuals fp32, tables bf16",
        ),
        (
            "bf16",
            OWN,
            "int16+bf16: products and weights int16, operands bf16, collectives bf16, residuals fp32, tables bf16",
        ),
    ],
)
def test_plan_and_stats_say_what_the_numerics_are(tmp_path, dtype, env, line):
    assert plan_line("--model", "random:tiny", "--dtype", dtype, env=env) == line
    embed(tmp_path, "random:tiny", "--dtype", dtype, env=env)
    stats = json.loads((tmp_path / "stats.json").read_text())
    form = "{name}: products and weights {weights}, operands {operands}, collectives {collectives}, "
    assert (form + "residuals {residuals}, tables {tables}").format(**stats["numerics"]) == line
    assert stats["dtype"] == dtype


@pytest.mark.parametrize("family", ["bert", "qwen3"])
def test_ranks_with_different_products_agree(tmp_path, family):
    model = save(tmp_path / "model", family=family)
    by_rank = [
        "sh",
        "-c",
        'BERT_DIST_PRODUCTS=own; [ $OMPI_COMM_WORLD_RANK = 0 ] && BERT_DIST_PRODUCTS=onednn; exec "$@"',
        "",
    ]
    options = ("--tp", 2, "--dtype", "bf16")
    assert embed(tmp_path, model, *options, ranks=2, prefix=by_rank, timeout=60) == embed(
        tmp_path, model, *options, ranks=2
    )


@needs_bf16
@pytest.mark.parametrize("ranks", [None, 2])
@pytest.mark.parametrize("numerics", OFFSETS)
def test_a_model_gets_the_first_numerics_that_hold_it(tmp_path, numerics, ranks):
    model = save(tmp_path / "model", OFFSETS[numerics])
    name, notices, records = first = embed(tmp_path, model, "--tp", ranks or 1, ranks=ranks)
    assert name == numerics
    assert (vectors(records) * vectors(embed(tmp_path, model, "--dtype", "fp32")[2])).sum(axis=1).min() >= 0.9995
    assert len(notices) == bool(OFFSETS[numerics])
    assert all(line.endswith(f"so it runs in {numerics}; --dtype bf16 chooses speed instead") for line in notices)
    assert embed(tmp_path, model, "--tp", ranks or 1, ranks=ranks) == first
    assert embed(tmp_path, model, "--dtype", "bf16")[:2] == ("int16+bf16", [])


@needs_emulator
@pytest.mark.parametrize(("offset", "numerics"), [(0, "fp16"), (OFFSETS["fp32"], "fp32")])
def test_a_gpu_tries_a_model_too(tmp_path, offset, numerics):
    model, stats = save(tmp_path / "model", offset, num_hidden_layers=1), tmp_path / "stats.json"
    row = ("--text", "a", "--max-length", 4, "--max-batch-tokens", 16)
    run("embed", "--model", model, *row, "--device", "cuda", "--stats", stats, env=emulated(80))
    assert json.loads(stats.read_text())["numerics"]["name"] == numerics


@needs_bf16
def test_t5_never_gets_bf16(tmp_path):
    assert embed(tmp_path, save(tmp_path / "model", family="t5"), env=ONEDNN)[0] == "int16+fp32"


@needs_bf16
@pytest.mark.parametrize("task", ["classify", "rerank", "tag", "answer", "fill-mask"])
def test_a_head_is_tried_too(tmp_path, task):
    row = ["--text", "a [MASK]", *(("--pair", "b c") if task in ("rerank", "answer") else ())]
    for offset in (0, 2048):
        name, notices, _ = job(tmp_path, task, "--model", save(tmp_path / "model", offset, task), *row)
        assert (name != "int16+bf16") == any("score is off by" in line for line in notices) == bool(offset)


@needs_bf16
def test_a_head_is_judged_by_its_own_outputs(tmp_path):
    """The encoder is sound, and the head magnifies its rounding."""
    model = save_model(tmp_path / "model", "bert", "classify")
    with torch.no_grad():
        model.bert.pooler.dense.weight *= 300
    model.save_pretrained(tmp_path / "model")
    assert embed(tmp_path, tmp_path / "model")[0] == "int16+bf16"
    assert job(tmp_path, "classify", "--model", tmp_path / "model", "--text", "a")[0] != "int16+bf16"


@needs_bf16
def test_a_verdict_belongs_to_weights_and_arithmetic(tmp_path, verdicts):
    def stamps():
        return {path.name: path.stat().st_mtime_ns for path in verdicts.iterdir()}

    embed(tmp_path, save(tmp_path / "model"))
    first = stamps()
    verdicts_folder = verdicts.stat().st_mtime_ns
    embed(tmp_path, save(tmp_path / "copy"), "--threads", 1)
    assert (stamps(), verdicts.stat().st_mtime_ns) == (first, verdicts_folder)
    embed(tmp_path, tmp_path / "model", env=ONEDNN)
    assert embed(tmp_path, save(tmp_path / "model", OFFSETS["fp32"]))[0] == "fp32"
    assert len(stamps()) == 3


@needs_bf16
def test_a_damaged_or_unwritable_cache_does_no_harm(tmp_path, verdicts):
    model = save(tmp_path / "model", OFFSETS["fp32"])
    first = embed(tmp_path, model)
    (path,) = verdicts.iterdir()
    sound = path.read_bytes()
    for damaged in (b"", sound.replace(b"fp32", b"bf16")):
        path.write_bytes(damaged)
        assert embed(tmp_path, model) == first
        assert path.read_bytes() == sound
    assert embed(tmp_path, model, env=OWN | {"XDG_CACHE_HOME": str(path)}) == first


@needs_bf16
def test_a_model_that_is_too_large_for_fp32_or_for_the_trial(tmp_path):
    limits = ("--max-length", 16, "--max-batch-tokens", 16, "--rank-memory")
    fragile = save(tmp_path / "fragile", OFFSETS["fp32"], vocab_size=100_000)
    message = refusal(
        "embed", "--model", fragile, "--device", "cpu", "--text", "a", "--pooling", "mean", *limits, 20, env=OWN
    )
    assert "not exact enough" in message
    assert message.endswith("--dtype bf16 accepts the error")
    name, (notice,), _ = embed(tmp_path, save(tmp_path / "small"), *limits, 1)
    assert (name, "more memory than a rank has" in notice) == ("fp32", True)
    name, (notice,), _ = embed(tmp_path, save(tmp_path / "larger", vocab_size=5000), *limits, 1)
    assert (name, notice.endswith("runs untried")) == ("int16+bf16", True)


def interrupt(tmp_path, model, output, *options, env):
    """Leaves an unfinished job, and gives the command that continues it."""
    source = write_rows(tmp_path / "in.jsonl", [*SENTENCES * 4, {"text": None}, *SENTENCES])
    command = [
        "embed",
        "--model",
        model,
        "--input",
        source,
        "--output",
        f"{tmp_path}/{output}",
        "--max-batch-tokens",
        64,
    ]
    assert "finished rows are kept" in attempt(*command, "--device", "cpu", *options, env=env).stderr
    return [*command, "--on-error", "skip"]


@needs_bf16
@pytest.mark.parametrize("output", ["out.npy", "out/"])
def test_a_job_that_began_untried_keeps_its_numerics(tmp_path, output):
    """--dtype bf16 writes the journal that 0.2.0's auto did."""
    command = interrupt(tmp_path, save(tmp_path / "model", OFFSETS["fp32"]), output, "--dtype", "bf16", env=OWN)
    name, notices, _ = job(tmp_path, *command)
    assert name == "int16+bf16"
    assert "the job keeps to what it began in; --overwrite starts again in fp32" in notices[0]
    assert json.loads((tmp_path / "stats.json").read_text())["resumed_rows"] > 0
    assert job(tmp_path, *command, "--overwrite")[0] == "fp32"


@needs_bf16
@pytest.mark.parametrize("ranks", [None, 2])
def test_auto_adds_nothing_to_a_finished_folder_in_numerics_that_fail(tmp_path, ranks):
    model = save(tmp_path / "model", OFFSETS["fp32"])
    command = ["embed", "--model", model, "--input", tmp_path / "in", "--output", f"{tmp_path}/out/"]
    write_rows(tmp_path / "in/a.jsonl", SENTENCES)
    job(tmp_path, *command, "--dtype", "bf16")
    assert job(tmp_path, *command)[0] == "int16+bf16"
    write_rows(tmp_path / "in/b.jsonl", SENTENCES)
    for _ in range(2):
        message = refusal(*command, "--device", "cpu", env=OWN, ranks=ranks, code=2)
        assert message.endswith("--dtype bf16 adds to it all the same, and --overwrite redoes it in fp32")
    assert not (tmp_path / "out/b.npy").exists()
    assert job(tmp_path, *command, "--dtype", "bf16")[0] == "int16+bf16"
    assert job(tmp_path, *command, "--overwrite")[0] == "fp32"


@needs_bf16
@pytest.mark.parametrize("numerics", OFFSETS)
def test_a_job_keeps_its_numerics_on_another_processor(tmp_path, numerics):
    command = interrupt(tmp_path, save(tmp_path / "model", OFFSETS[numerics]), "out.npy", env=OWN)
    assert job(tmp_path, *command, env=OWN | {"BERT_DIST_ISA": "avx2"})[0] == numerics
    assert json.loads((tmp_path / "stats.json").read_text())["resumed_rows"] > 0


@needs_bf16
def test_the_library_makes_the_same_choice(tmp_path):
    model = save(tmp_path / "model", OFFSETS["fp32"])
    example = [PROGRAM.parent / "examples/embed", model, *SENTENCES]
    printed = subprocess.run(example, capture_output=True, text=True, env=environment(OWN), check=True).stdout
    want = vectors(job(tmp_path, "embed", "--model", model, "--dtype", "fp32", *texts(*SENTENCES))[2])
    np.testing.assert_allclose(np.loadtxt(printed.split(os.linesep)), want, rtol=1e-4, atol=1e-4)
