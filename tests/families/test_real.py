"""Published checkpoints against the reference in fp32. With BD_ALL_MESHES=1, each runs at 1, 2 and 3 ranks."""

import os

import pytest
from corpus import SENTENCES
from families.tasks import Bounds, check, reference, run_task
from transformers import AutoTokenizer

MODELS = {
    "sentence-transformers/all-mpnet-base-v2": "embed",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "embed",
    "intfloat/e5-small-v2": "embed",
    "google-t5/t5-small": "embed",
    "google/flan-t5-small": "embed",
    "google-bert/bert-base-cased": "fill-mask",
    "google-bert/bert-base-multilingual-cased": "fill-mask",
    "FacebookAI/roberta-base": "fill-mask",
    "FacebookAI/xlm-roberta-base": "fill-mask",
    "answerdotai/ModernBERT-base": "fill-mask",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "rerank",
    "dslim/bert-base-NER": "tag",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "classify",
    "distilbert/distilbert-base-cased-distilled-squad": "answer",
}

# These models' logits reach 10 and more, and a probability moves by up to the error in a difference of two.
BOUNDS = {"fp32": Bounds(exact=True, probability=1e-4), "auto": Bounds(exact=False, probability=0.05)}

STORY = "Zoë Müller left Siemens in 2019, and moved from São Paulo to New York with Wolfgang Przybylski."
LONG = " ".join([*SENTENCES * 4, STORY, *SENTENCES])  # more than any of these models' limits
TEXTS = [*SENTENCES[:2], STORY, "", "ＡＢ  東京は晴れ 🙂 Привет", "What a dull, joyless film.", LONG]
PAIRS = [
    ("Which company did Zoë leave?", STORY),
    ("Who moved with Zoë?", STORY),
    ("What did the cat do?", SENTENCES[0]),
    ("When did Zoë leave Siemens?", LONG),
]
MASKED = ["Paris is the {0} of France.", "{0} cat sat on the  {0}.", "Berlin ist eine {0} Stadt.", "A {0} day. " + LONG]


def items_for(task, model):
    if task == "fill-mask":
        mask = AutoTokenizer.from_pretrained(model).mask_token
        return [text.format(mask) for text in MASKED]
    return PAIRS if task in ("rerank", "answer") else TEXTS


@pytest.mark.parametrize("model", MODELS)
def test_agreement(model):
    task = MODELS[model]
    items = items_for(task, model)
    want = reference(task, model, items)
    for turn, dtype in enumerate(BOUNDS, start=list(MODELS).index(model)):
        for ranks in (1, 2, 3) if os.environ.get("BD_ALL_MESHES") == "1" else (1 + turn % 3,):
            print(f"\n{model} {task}, {dtype} at {ranks} ranks: ", end="")
            got = run_task(task, model, items, "--dtype", dtype, ranks=ranks)
            print(f"worst error {check(task, got, want, BOUNDS[dtype]):.1e}", end="")
