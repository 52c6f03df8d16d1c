"""Real weights and real text, against transformers and sentence-transformers in fp32."""

import functools
import json

import numpy as np
import pytest
import torch
from command import BERT_BASE, MINILM, json_lines, rows, run, texts, write_rows
from corpus import real_text
from sentence_transformers import SentenceTransformer
from transformers import AutoTokenizer, pipeline

TEXTS = {MINILM: real_text(passages=40, sentences=100), BERT_BASE: real_text(passages=3, sentences=20)}
MESHES = [(1, 1), (2, 2), (3, 3), (4, 4), (4, 2)]
MASKED = [
    "Paris is the [MASK] of France.",
    "[MASK] cat sat on the [MASK].",
    "She paid for the [MASK] with a card, and walked home through the rain.",
]


@functools.cache
def reference(model):
    return SentenceTransformer(model, device="cpu").encode(TEXTS[model], batch_size=4)


def embed(tmp_path, model, ranks, tp, *options):
    source, output = write_rows(tmp_path / "in.jsonl", TEXTS[model]), tmp_path / "out.npy"
    run("embed", "--model", model, "--tp", tp, "--input", source, "--output", output, *options, ranks=ranks)
    return np.load(output)


def unit(vectors):
    return vectors / np.linalg.norm(vectors.astype(np.float64), axis=1, keepdims=True)


@pytest.mark.parametrize(("ranks", "tp"), MESHES)
@pytest.mark.parametrize("model", TEXTS)
def test_fp32_embeddings(tmp_path, model, ranks, tp):
    got, want = embed(tmp_path, model, ranks, tp, "--dtype", "fp32"), reference(model)
    error = np.abs(unit(got) - unit(want)).max()
    print(f"largest error {error:.1e}")
    assert error <= 1e-5
    np.testing.assert_allclose(np.linalg.norm(got, axis=1), np.linalg.norm(want, axis=1), rtol=1e-5)


@pytest.mark.parametrize(("ranks", "tp"), MESHES)
@pytest.mark.parametrize("model", TEXTS)
def test_default_embeddings(tmp_path, model, ranks, tp):
    cosines = (unit(embed(tmp_path, model, ranks, tp)) * unit(reference(model))).sum(axis=1)
    print(f"cosine: lowest {cosines.min():.6f}, mean {cosines.mean():.6f}")
    assert cosines.min() >= 0.9995
    assert cosines.mean() >= 0.9999


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
@pytest.mark.parametrize(("model", "limit"), [(MINILM, 256), (BERT_BASE, 512)])
def test_token_ids(tmp_path, model, limit, ranks):
    source, output = write_rows(tmp_path / "in.jsonl", real_text(1000, 1000)), tmp_path / "out.jsonl"
    run("tokenize", "--model", model, "--input", source, "--output", output, ranks=ranks)
    want = AutoTokenizer.from_pretrained(model)(real_text(1000, 1000), truncation=True, max_length=limit)["input_ids"]
    assert [row["input_ids"] for row in json_lines(output.read_text())] == want


@functools.cache
def reference_masks():
    fill = pipeline("fill-mask", BERT_BASE, device="cpu", dtype=torch.float32)
    return [fill(text) if text.count("[MASK]") > 1 else [fill(text)] for text in MASKED]


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_fill_mask(ranks):
    got = rows("fill-mask", "--model", BERT_BASE, "--dtype", "fp32", "--tp", ranks, *texts(*MASKED), ranks=ranks)
    for row, want in zip(got, reference_masks(), strict=True):
        for ours, theirs in zip(row["masks"], want, strict=True):
            assert [(c["token_id"], c["token"]) for c in ours] == [(c["token"], c["token_str"]) for c in theirs]
            assert [c["score"] for c in ours] == pytest.approx([c["score"] for c in theirs], abs=1e-4)


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_a_quarter_of_the_model_at_tp_4(tmp_path, dtype):
    def ranks_of(tp, model=BERT_BASE):
        job = ["fill-mask", "--model", model, "--device", "cpu", "--dtype", dtype, "--tp", tp, *texts(MASKED[0])]
        run(*job, "--stats", tmp_path / "stats.json", ranks=tp)
        return json.loads((tmp_path / "stats.json").read_text())["ranks"]

    whole, empty = ranks_of(1)[0]["weight_bytes"], ranks_of(1, "random:tiny")[0]["peak_bytes"]
    assert whole == pytest.approx(109.5e6 * (4 if dtype == "fp32" else 2), rel=0.01)
    for rank in ranks_of(4):
        print(f"weights {rank['weight_bytes'] / whole:.3f}, peak {(rank['peak_bytes'] - empty) / whole:.3f}")
        assert rank["weight_bytes"] <= 0.3 * whole
        assert rank["peak_bytes"] - empty <= 0.35 * whole
