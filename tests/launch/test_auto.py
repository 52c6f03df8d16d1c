"""--dtype auto against fp32, on trained models and the rows that are hardest for them.

Each model runs half of the combinations of pooling, tp and GEMMs, which hold every pair of their values.
With BD_ALL_MESHES=1 it runs all eight.
"""

import itertools
import json
import os

import numpy as np
import pytest
from command import BERT_BASE, MINILM, run, write_rows
from corpus import short_rows

ROWS = short_rows(1000)
FRAGILE = ["FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base", "answerdotai/ModernBERT-base"]
SOUND = [
    MINILM,
    "sentence-transformers/all-mpnet-base-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    BERT_BASE,
    "google-bert/bert-base-multilingual-cased",
    "google-t5/t5-small",
    "google/flan-t5-small",
]
MODELS = FRAGILE + SOUND
# The trial has these too. 0.2.0 gave them cosines down to 0.69.
KNOWN_ROWS = ["No?", "No!", "9)", "38."]


def settings_for(model):
    for cls, split, onednn in itertools.product((0, 1), repeat=3):
        if os.environ.get("BD_ALL_MESHES") == "1" or (cls + split + onednn + MODELS.index(model)) % 2:
            yield ("mean", "cls")[cls], 1 + split, ("own", "onednn")[onednn]


@pytest.mark.parametrize("model", MODELS)
def test_no_row_strays(tmp_path, model):
    source, output, stats = (
        write_rows(tmp_path / "in.jsonl", ROWS + KNOWN_ROWS),
        tmp_path / "out.npy",
        tmp_path / "stats",
    )
    job = ["embed", "--model", model, "--device", "cpu", "--input", source, "--output", output, "--overwrite"]
    job += ["--normalize", "--stats", stats]
    wanted = {}
    for pooling, tp, products in settings_for(model):
        if pooling not in wanted:
            run(*job, "--pooling", pooling, "--dtype", "fp32")
            wanted[pooling] = np.load(output).astype(np.float64)
        run(*job, "--pooling", pooling, "--tp", tp, ranks=tp if tp > 1 else None, env={"BERT_DIST_PRODUCTS": products})
        cosines = (np.load(output) * wanted[pooling]).sum(axis=1)
        numerics = json.loads(stats.read_text())["numerics"]["name"]
        case = f"{model}, {pooling}, tp {tp}, {products}: {numerics}, {cosines.min():.6f} for row {cosines.argmin()}"
        print(case)
        assert cosines.min() >= 0.9995, case
        assert cosines.mean() >= 0.9999, case
        if model in SOUND and products == "own":
            assert numerics == fastest_numerics(model), case


def fastest_numerics(model):
    plan = run("plan", "--model", model, "--device", "cpu", env={"BERT_DIST_PRODUCTS": "own"}).stdout
    return plan.split("\nNumerics ")[1].split(":")[0]
