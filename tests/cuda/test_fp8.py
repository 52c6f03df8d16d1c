"""--dtype fp8: its accuracy on real weights, through the reference back end, and the CUDA back end's form of it."""

import json
import math
import re
from statistics import mean

import pytest
import torch
from command import BERT_BASE, MINILM, json_lines, refusal, rows, run, texts
from corpus import SENTENCES
from cuda.test_cuda import (
    ONE_ROW,
    assert_doctor_passes,
    emulated,
    needs_emulator,
    needs_gpu,
    paths,
    reference,
    sentence,
)
from families.models import save_model, word_pieces

FP8 = ("--dtype", "fp8")
LOWEST_MEAN_COSINE = 0.995
EACH_TOKEN, FIXED = paths(), paths("deferred-norms")


def mean_cosine(got, want):
    return mean(1 - math.dist(a["embedding"], b["embedding"]) ** 2 / 2 for a, b in zip(got, want, strict=True))


@pytest.mark.parametrize("device", ["reference", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize(
    ("scales", "model", "tp", "count"),
    [
        pytest.param(EACH_TOKEN, MINILM, 1, 10, id="each token's scale"),
        pytest.param(EACH_TOKEN, MINILM, 2, 10, id="each token's scale, tp 2"),
        pytest.param(EACH_TOKEN, BERT_BASE, 1, 3, id="each token's scale, outliers"),
        pytest.param(FIXED, MINILM, 1, 10, id="fixed scales"),
        pytest.param(FIXED, MINILM, 2, 10, id="fixed scales, tp 2"),
        pytest.param(FIXED, BERT_BASE, 1, 3, id="fixed scales, outliers"),
    ],
)
def test_real_weights_hold_the_bound(device, scales, model, tp, count):
    job = ("embed", "--model", model, "--normalize", *texts(*SENTENCES[:count]))
    got = rows(*job, *FP8, "--device", device, "--tp", tp, ranks=tp if tp > 1 else None, env=scales)
    assert LOWEST_MEAN_COSINE <= mean_cosine(got, rows(*job, "--device", "cpu", "--dtype", "fp32")) < 0.9999


@needs_emulator
@pytest.mark.parametrize(("options", "ranks"), [((), None), (("--pooling", "cls"), None), (("--tp", 2), 2)])
def test_the_reference_quantises_the_same_values_as_hopper(options, ranks):
    def quantised(device):
        job = ("plan", "--model", "random:tiny", "--device", device, *FP8, *options)
        return re.findall(r" e4m3 \[.*\] +(\S+)", run(*job, ranks=ranks, env=emulated(90, 90, **FIXED)).stdout)

    assert quantised("reference") == quantised("cuda") != []


def save_loud_model(folder, weight, task="embed", heads=2):
    """Channel 0 is large for the letter z, and near 0 for other tokens. `weight` magnifies it."""
    model = save_model(folder, "bert", task, num_attention_heads=heads)
    parts = dict(model.base_model.named_parameters())
    with torch.no_grad():
        for name, table in parts.items():
            if name.endswith("_embeddings.weight"):
                table[:, 0] = 0
                table -= table.mean(1, keepdim=True) * (torch.arange(table.shape[1]) > 0)
            elif "LayerNorm" in name:
                table[0] = name.endswith("weight")
        parts["embeddings.word_embeddings.weight"][word_pieces().convert_tokens_to_ids("z"), 0] = 100
        parts["encoder.layer.0.attention.output.dense.weight"][0] = 0
        parts["encoder.layer.0.attention.output.dense.bias"][0] = 0
        name, index, value = LOUD_WEIGHTS[weight]
        parts[name][index] = value
    model.save_pretrained(folder)


LOUD_WEIGHTS = {
    "up": ("encoder.layer.0.intermediate.dense.weight", (1, 0), 100),
    "value": ("encoder.layer.0.attention.self.value.weight", (1, 0), 1000),
    "norm": ("embeddings.LayerNorm.weight", 0, 500),
}
SATURATED = "saturated fp8's fixed scales. Use --dtype auto, or set BERT_DIST_PATHS=-deferred-norms"


@needs_emulator
@pytest.mark.parametrize(
    ("weight", "heads", "task", "options", "device", "ranks"),
    [
        pytest.param("up", 2, "embed", (), "cuda", None, id="GELU"),
        pytest.param("value", 2, "embed", ("--pooling", "max"), "cuda", None, id="attention"),
        pytest.param("value", 4, "embed", ("--pooling", "cls"), "cuda", None, id="general attention"),
        pytest.param("norm", 2, "embed", (), "cuda", None, id="the sum before a norm"),
        pytest.param("up", 2, "embed", ("--tp", 2), "cuda", 2, id="one rank's shard"),
        pytest.param("up", 2, "fill-mask", (), "cuda", None, id="fill-mask"),
        pytest.param("up", 2, "embed", (), "reference", None, id="reference"),
    ],
)
def test_saturation_in_a_replayed_graph_ends_the_job(tmp_path, weight, heads, task, options, device, ranks):
    save_loud_model(tmp_path, weight, task, heads)
    job = (task, "--model", tmp_path, *FP8, "--device", device, "--max-length", 8, "--max-batch-tokens", 8, *options)
    quiet = texts(*["a b c [MASK] d e"] * 5)
    env = emulated(90, 90, **paths("deferred-norms", "graphs"))
    result = run(*job, *quiet, ranks=ranks, env=env | {"BD_EMULATED_LOG": "1"})
    assert (len(json_lines(result.stdout)), "graph launch" in result.stderr) == (5, device == "cuda")
    loud = (*job, *quiet, "--text", "a b z [MASK] d e", *quiet, "--quiet")
    assert SATURATED in refusal(*loud, ranks=ranks, env=env)


@needs_emulator
def test_saturation_in_the_first_row_and_its_remedy(tmp_path):
    save_loud_model(tmp_path, "up")
    job = ("embed", "--model", tmp_path, "--normalize", "--text", "a b z d e", "--quiet")
    assert SATURATED in refusal(*job, *FP8, env=emulated(90, **FIXED))
    got = rows(*job, *FP8, env=emulated(90, BERT_DIST_PATHS="all,-deferred-norms"))
    assert mean_cosine(got, reference(*job)) >= LOWEST_MEAN_COSINE


TINY = ("embed", "--model", "random:tiny", "--max-length", 40, "--max-batch-tokens", 40)
TEXTS = [sentence(n, words) for n, words in enumerate([1, 14, 15, 30, 3])]


def test_a_row_ignores_its_neighbours():
    together, alone = (reference(*TINY, *FP8, *texts(*some)) for some in (TEXTS, TEXTS[:1]))
    assert together[0] == alone[0]


@needs_emulator
@pytest.mark.parametrize(
    ("env", "tp", "pp", "product"),
    [
        pytest.param(emulated(90), 1, 1, "fp8 product with scales", id="Hopper"),
        pytest.param(emulated(90, BD_EMULATED_FAULT="old-cublas"), 1, 1, "fp8 product", id="cuBLAS 12.8"),
        pytest.param(emulated(89, 90, 120, 100), 4, 1, "fp8 product", id="uneven shares on mixed cards"),
        pytest.param(emulated(90, 90), 1, 2, "fp8 product with scales", id="stages"),
    ],
)
def test_a_job_on_the_emulator_checks_itself(tmp_path, env, tp, pp, product):
    job, stats = (*TINY, *texts(*TEXTS)), tmp_path / "stats.json"
    mesh = ("--device", "cuda", "--tp", tp, "--pp", pp)
    result = run(*job, *FP8, *mesh, "--stats", stats, ranks=tp * pp, env=env | {"BD_EMULATED_LOG": "1"})
    assert set(re.findall(r"GPU 0: (fp8 .*)", result.stderr)) == {product}
    got, want, reported = json_lines(result.stdout), reference(*job), json.loads(stats.read_text())
    assert mean_cosine(got, want) >= LOWEST_MEAN_COSINE
    checked = reported["checked_rows"]
    assert f"fp8 against fp16 on {checked} rows" in result.stderr
    assert 1 - reported["mean_cosine"] == pytest.approx(1 - mean_cosine(got[:checked], want[:checked]), rel=0.1)


@needs_emulator
def test_only_attention_s_result_takes_a_pass_to_quantise():
    plan = run("plan", "--model", "random:tiny", "--device", "cuda", *FP8, env=emulated(90)).stdout
    assert re.findall(r"\d  cast .* e4m3 .*:(\w+)", plan) == ["attention"] * 2


@needs_emulator
def test_doctor_on_cards_that_take_no_vectors_of_scales():
    assert "fp8 BERT layer" in assert_doctor_passes(2, *FP8, env=emulated(89, 120, **paths())).stdout


@needs_emulator
@pytest.mark.parametrize(("capabilities", "ranks"), [([86], None), ([90, 80], 2)])
def test_an_older_card_refuses(capabilities, ranks):
    message = refusal(*ONE_ROW, *FP8, code=2, ranks=ranks, env=emulated(*capabilities))
    assert re.search(rf"sm_{capabilities[-1]}.*cannot run in fp8, which needs a GPU of sm_89 or later", message)
