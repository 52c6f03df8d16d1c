"""A quantised job's check of itself."""

import json
import re

import numpy as np
import pytest
import torch
from command import BERT_BASE, MINILM, json_lines, refusal, rows, run, texts, write_rows
from corpus import SENTENCES, mixed
from families.models import save_model
from families.tasks import as_records
from jobs.support import contents, is_complete

INT8 = ("--device", "cpu", "--dtype", "int8")


def checked(tmp_path, *job, **settings):
    result = run(*job, *INT8, "--output", "-", "--stats", tmp_path / "stats.json", **settings)
    return result, json.loads((tmp_path / "stats.json").read_text())


@pytest.mark.parametrize(("ranks", "mesh"), [(None, ""), (2, "--tp 2"), (2, "--pp 2")])
def test_the_figure_is_the_true_one(tmp_path, ranks, mesh):
    job = ["embed", "--model", MINILM, "--input", write_rows(tmp_path / "in.jsonl", SENTENCES)]
    result, stats = checked(tmp_path, *job, *mesh.split(), ranks=ranks)
    got, want = (np.array([row["embedding"] for row in json_lines(r.stdout)]) for r in (result, run(*job)))
    assert (stats["dtype"], stats["checked_rows"]) == ("int8", len(SENTENCES))
    assert stats["mean_cosine"] == pytest.approx((got * want).sum(axis=1).mean(), abs=1e-5)
    assert 0.995 <= stats["mean_cosine"] < 0.99999
    printed = re.search(rf"on {len(SENTENCES)} rows: mean cosine (\S+)", result.stderr)[1]
    assert printed in {f"{stats['mean_cosine'] + rounding:.4f}" for rounding in (-5e-7, 5e-7)}


def test_a_long_job_checks_only_a_sample(tmp_path):
    source = write_rows(tmp_path / "in.jsonl", mixed(300))
    _, stats = checked(tmp_path, "embed", "--model", MINILM, "--input", source)
    assert 32 < stats["checked_rows"] < 100


THANKS = ["Thank you!"]  # whose cosine in int8 is 0.993, where that of our sentences is 0.999


def cosines_in_int8(texts_):
    job = ["embed", "--model", MINILM, *texts(*texts_)]
    got, want = (np.array([row["embedding"] for row in rows(*job, *dtype)]) for dtype in (INT8, ()))
    return (got * want).sum(axis=1)


def test_the_sample_stands_for_the_whole_job_on_any_mesh(tmp_path):
    job = ["embed", "--model", MINILM, "--input", write_rows(tmp_path / "in.jsonl", SENTENCES * 30 + THANKS * 200)]
    *sentences, thanks = cosines_in_int8(SENTENCES + THANKS)
    alone = checked(tmp_path, *job)[1]
    assert alone["mean_cosine"] == pytest.approx(0.6 * np.mean(sentences) + 0.4 * thanks, abs=3e-4)
    replicas = checked(tmp_path, *job, "--max-batch-tokens", 256, ranks=2)[1]
    assert replicas["checked_rows"] == alone["checked_rows"]
    assert replicas["mean_cosine"] == pytest.approx(alone["mean_cosine"], abs=2e-5)


@pytest.fixture(scope="module")
def thanks_fall_short():
    if cosines_in_int8(SENTENCES + THANKS)[-1] > 0.994:
        pytest.skip("this processor's int8 holds these rows")


@pytest.mark.usefixtures("thanks_fall_short")
@pytest.mark.parametrize("name", ["out.npy", "out/"])
def test_rows_that_fall_short_late_stop_the_job_and_its_rerun(tmp_path, name):
    source = write_rows(tmp_path / "in.jsonl", SENTENCES * 4 + THANKS * 600)
    job = ["embed", "--model", MINILM, "--input", source, "--quiet", *INT8]
    for output in (name, f"./{name}"):
        assert refusal(*job, "--output", output, cwd=tmp_path).endswith("below 0.995; use --dtype auto for this model")
        assert not [*tmp_path.rglob("*.npy"), *tmp_path.rglob("*.partial")]
        source.touch()


@pytest.mark.usefixtures("thanks_fall_short")
def test_a_shard_that_fell_short_leaves_nothing_for_the_others_to_complete(tmp_path):
    write_rows(tmp_path / "in/a.jsonl", THANKS * 16)
    write_rows(tmp_path / "in/b.jsonl", SENTENCES)
    job = ["embed", "--model", MINILM, "--input", tmp_path / "in", "--output", f"{tmp_path}/out/", "--quiet", *INT8]
    assert "below 0.995" in refusal(*job, "--shard", "0/2")
    run(*job, "--shard", "1/2")
    assert not is_complete(tmp_path / "out")


@pytest.mark.usefixtures("thanks_fall_short")
@pytest.mark.parametrize("ranks", [None, 2])
def test_a_folder_is_replaced_only_after_the_verdict(tmp_path, ranks):
    out, sources = tmp_path / "out", [write_rows(tmp_path / f"in/{name}.jsonl", THANKS * 16) for name in "abc"]
    job = ["embed", "--model", MINILM, "--input", tmp_path / "in", "--output", f"{out}/", "--overwrite", "--quiet"]
    run(*job, "--dtype", "fp32")
    before = contents(out)
    assert "below 0.995" in refusal(*job, *INT8, ranks=ranks)
    assert contents(out) == before
    for source in sources:
        write_rows(source, SENTENCES)
    run(*job, *INT8, ranks=ranks)
    assert is_complete(out)
    assert [len(np.load(path)) for path in out.glob("*.npy")] == [len(SENTENCES)] * 3


@pytest.mark.parametrize(("options", "total"), [("--part-rows 2", 120), ("--limit 7", 7)])
def test_files_that_await_the_verdict_hold_no_descriptors(tmp_path, options, total):
    for number in range(41):
        write_rows(tmp_path / f"in/{number}.jsonl", SENTENCES[: 3 if number else 0])
    job = ["embed", "--model", "random:tiny", "--input", tmp_path / "in", "--output", f"{tmp_path}/out/", *INT8]
    assert "continuing" not in run(*job, *options.split(), prefix=["prlimit", "--nofile=64"]).stderr
    assert sum(len(np.load(path)) for path in tmp_path.glob("out/*.npy")) == total
    assert not list(tmp_path.rglob("*.partial"))


def test_the_pipeline_is_empty_during_a_check(tmp_path):
    """Or the check fails: on GPUs, a stage that waits to send its batch would run into NCCL's deadline."""
    source = write_rows(tmp_path / "in.jsonl", mixed(300, longest=2))
    job = ["embed", "--model", "random:tiny", "--input", source, "--pp", 2, "--max-batch-tokens", 64]
    assert checked(tmp_path, *job, ranks=2)[1]["checked_rows"] > 64


def test_the_check_holds_no_second_vocabulary_table(tmp_path):
    save_model(tmp_path / "model", "bert", vocab_size=400_000)
    job = ["embed", "--model", tmp_path / "model", "--device", "cpu", "--text", SENTENCES[0]]
    run(*job, "--stats", tmp_path / "auto.json")
    plain = json.loads((tmp_path / "auto.json").read_text())["ranks"][0]
    quantised = checked(tmp_path, *job)[1]["ranks"][0]
    assert quantised["peak_bytes"] < plain["peak_bytes"] + plain["weight_bytes"] / 2


@pytest.mark.parametrize(("task", "per_row"), [("classify", 1), ("fill-mask", 1), ("answer", 2)])
def test_choices_are_counted(tmp_path, task, per_row):
    save_model(tmp_path / "model", "bert", task)
    items = [("who", text) if task == "answer" else f"[MASK] {text}" for text in SENTENCES[:4]]
    source = write_rows(tmp_path / "in.jsonl", as_records(items))
    result, stats = checked(tmp_path, task, "--model", tmp_path / "model", "--input", source)
    assert stats["choices"] == per_row * len(items)
    assert f"{stats['flips']} of {stats['choices']} choices flip" in result.stderr


@pytest.mark.parametrize(("task", "option"), [("fill-mask", "--max-length 32"), ("embed", "--window 3")])
def test_a_batch_that_is_full_of_masks_or_rows_on_an_odd_mesh(tmp_path, task, option):
    save_model(tmp_path / "model", "bert", task)
    source = write_rows(tmp_path / "in.jsonl", ["a b [MASK]"] * 200)
    job = [task, "--model", tmp_path / "model", "--input", source, "--max-batch-tokens", 1024, *option.split()]
    assert checked(tmp_path, *job, "--tp", 3, ranks=3)[1]["checked_rows"] >= 64


def test_one_stray_row_does_not_stop_a_good_model(tmp_path):
    """Its cosine is 0.986 with AVX-512, where the model's mean is 0.9995."""
    assert checked(tmp_path, "embed", "--model", BERT_BASE, "--text", "The man is aiming a gun.")[1]["rows"] == 1


def save_ruined_model(folder, task, first_bias=0, huge=4096):
    """Two huge channels, which cancel in the product, leave the others no precision."""
    model = save_model(folder, "megatron-bert", task)
    with torch.no_grad():
        for layer in model.base_model.encoder.layer:
            layer.ln.weight[:2], layer.ln.bias[:2] = 0, huge
            layer.intermediate.dense.weight[:, 1] = -layer.intermediate.dense.weight[:, 0]
        if first_bias:
            model.classifier.bias[0] += first_bias
            model.classifier.weight *= 30 if task == "rerank" else 1
    model.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_model_that_int8_ruins_stops_the_job(tmp_path, ranks):
    model = save_ruined_model(tmp_path / "model", "embed")
    source, output = write_rows(tmp_path / "in.jsonl", mixed(50)), tmp_path / "out.npy"
    message = refusal("embed", "--model", model, "--input", source, "--output", output, *INT8, ranks=ranks)
    assert "below 0.995; use --dtype auto" in message
    assert not output.exists()


def test_a_model_that_fp8_ruins_stops_the_job(tmp_path):
    model = save_ruined_model(tmp_path / "model", "embed", huge=2**20)
    job = ["embed", "--model", model, "--input", write_rows(tmp_path / "in.jsonl", SENTENCES), "--dtype", "fp8"]
    message = refusal(*job, "--output", tmp_path / "out.npy", "--device", "reference")
    assert "fp8 against fp32" in message
    assert "below 0.995; use --dtype auto" in message


def test_a_sample_of_too_few_choices_grows(tmp_path):
    """A batch holds one row, whose two choices alone could never stop the job."""
    model = save_ruined_model(tmp_path / "model", "answer")
    source = write_rows(tmp_path / "in.jsonl", as_records([("who", text) for text in SENTENCES[:8]]))
    job = ["answer", "--model", model, "--input", source, "--output", tmp_path / "out.jsonl"]
    assert "more than 1 in 10" in refusal(*job, "--max-batch-tokens", 1, *INT8)


@pytest.mark.parametrize(("task", "bias"), [("rerank", -8), ("tag", 1.8)])
def test_what_all_rows_share_hides_no_ruin(tmp_path, task, bias):
    """Scores have a common offset, and most tokens are in no entity."""
    model = save_ruined_model(tmp_path / "model", task, bias)
    items = [("who", text[i:]) if task == "rerank" else text[i:] for i in range(4) for text in SENTENCES]
    job = [task, "--model", model, "--input", write_rows(tmp_path / "in.jsonl", as_records(items))]
    assert "more than 1 in 10" in refusal(*job, "--output", tmp_path / "out.jsonl", *INT8)
