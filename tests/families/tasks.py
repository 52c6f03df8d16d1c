"""For each task, what the reference gives and how our rows must agree with it. A check returns its worst error."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from command import rows, write_rows
from families.answers import Answerer
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import AutoModelForMaskedLM, AutoTokenizer, pipeline
from transformers.pipelines import AggregationStrategy

FP32 = {"dtype": torch.float32}


@dataclass
class Bounds:
    exact: bool  # fp32's bound on each value, rather than the bounds on cosines
    probability: float


def as_records(items):
    return [item if isinstance(item, str) else {"text": item[0], "text_pair": item[1]} for item in items]


def run_task(task, model, items, *options, ranks=1, **settings):
    """`items` are texts, or pairs of them. The model is split over all ranks."""
    job = ["embed", "--sparse"] if task == "sparse" else [task]
    with tempfile.TemporaryDirectory() as folder:
        source = write_rows(Path(folder) / "in.jsonl", as_records(items))
        job += ["--model", model, "--tp", ranks, "--input", source, "--output", "-", *options]
        return rows(*job, ranks=ranks if ranks > 1 else None, **settings)


def check_vectors(got, want, bounds):
    got, want = np.array(got, np.float64), np.array(want, np.float64)
    assert got.shape == want.shape
    got_norms, want_norms = (np.linalg.norm(vectors, axis=1, keepdims=True) for vectors in (got, want))
    if bounds.exact:
        error = np.abs(got / got_norms - want / want_norms).max()
        assert error <= 1e-5
        np.testing.assert_allclose(got_norms, want_norms, rtol=1e-5)
        return error
    cosines = (got / got_norms * want / want_norms).sum(axis=1)
    assert cosines.min() >= 0.9995
    assert cosines.mean() >= 0.9999
    return 1 - cosines.min()


def check_logits(got, want, bounds):
    """Relative to the size of all of them. Vectors with a cosine of 0.9995 lie 3% of their length apart."""
    assert np.shape(got) == np.shape(want)
    error = np.abs(np.subtract(got, want)).max() / np.abs(want).max()
    assert error <= (1e-5 if bounds.exact else 0.03)
    return error


def check_probabilities(got, want, bounds):
    assert len(got) == len(want) > 0
    error = np.abs(np.subtract(got, want)).max()
    assert error <= bounds.probability
    return error


def embeddings(model, items):
    return SentenceTransformer(model, device="cpu", model_kwargs=FP32).encode(items, batch_size=1)


def check_embeddings(got, want, bounds):
    return check_vectors([row["embedding"] for row in got], want, bounds)


@torch.inference_mode()
def term_weights(model, items):
    tokenizer, network = AutoTokenizer.from_pretrained(model), AutoModelForMaskedLM.from_pretrained(model, **FP32)
    logits = (network(**tokenizer(text, truncation=True, return_tensors="pt")).logits[0] for text in items)
    return np.array([each.relu().log1p().amax(0).numpy() for each in logits])


def check_term_weights(got, want, bounds):
    dense = np.zeros((len(got), want.shape[1]))
    for vector, row in zip(dense, got, strict=True):
        assert row["indices"] == sorted(set(row["indices"]))
        assert min(row["values"]) > 0
        vector[row["indices"]] = row["values"]
    return check_vectors(dense, want, bounds)


def masks(model, items):
    """More tokens than we give, since rounding may swap those that are nearly as likely."""
    fill = pipeline("fill-mask", model, device="cpu", top_k=30, **FP32)
    found = [fill(text, tokenizer_kwargs={"truncation": True}) for text in items]
    return [each if isinstance(each[0], list) else [each] for each in found]


def check_masks(got, want, bounds):
    scores = []
    for row, lists in zip(got, want, strict=True):
        for ours, theirs in zip(row["masks"], lists, strict=True):
            assert len({token["token_id"] for token in ours}) == 5
            by_id = {token["token"]: token for token in theirs}
            for token, in_its_place in zip(ours, theirs, strict=False):
                same = by_id[token["token_id"]]
                assert token["token"] == same["token_str"]
                scores += [(token["score"], same["score"]), (token["score"], in_its_place["score"])]
    return check_probabilities(*zip(*scores, strict=True), bounds)


def labels(model, items):
    classify = pipeline("text-classification", model, device="cpu", top_k=None, truncation=True, **FP32)
    logits = []
    classify.model.register_forward_hook(lambda module, inputs, output: logits.append(output.logits[0].tolist()))
    return classify(as_records(items)), logits


def check_labels(got, want, bounds):
    scores = []
    for row, ranked in zip(got, want[0], strict=True):
        assert set(row["scores"]) == {each["label"] for each in ranked}
        assert row["score"] == row["scores"][row["label"]] == max(row["scores"].values())
        scores += [(row["scores"][each["label"]], each["score"]) for each in ranked]
    check_logits(*zip(*scores, strict=True), bounds)
    return check_logits([row["logits"] for row in got], want[1], bounds)


def relevances(model, items):
    return CrossEncoder(model, device="cpu", model_kwargs=FP32).predict(items, batch_size=1)


def check_relevances(got, want, bounds):
    return check_logits([row["score"] for row in got], want, bounds)


def windows(tokenizer, text):
    """What the pipeline's `stride` stands for. With tokenizers 0.23 its own windows end soon after the first."""
    whole = tokenizer(text, return_offsets_mapping=True, return_special_tokens_mask=True, verbose=False)
    room, count = tokenizer.model_max_length - 2, len(whole.input_ids) - 2
    overlap = min(128, room // 2)
    for start in range(0, max(count - overlap, 1), room - overlap):
        yield {key: torch.tensor([[row[0], *row[1:-1][start : start + room], row[-1]]]) for key, row in whole.items()}


def entities(model, items):
    tag = pipeline("token-classification", model, device="cpu", **FP32)
    found = []
    for text in items:
        outputs = [tag.forward(window | {"sentence": text, "is_last": True}) for window in windows(tag.tokenizer, text)]
        merged = tag.postprocess(outputs, AggregationStrategy.SIMPLE)
        # It merges the first entity with itself, and lists it twice if it has no length.
        found.append(list({id(entity): entity for entity in merged}.values()))
    return found, items


def check_entities(got, want, bounds):
    scores = []
    for row, theirs, text in zip(got, *want, strict=True):
        spans = [(e["entity_group"], e["start"], e["end"], text[e["start"] : e["end"]]) for e in theirs]
        assert [(e["label"], e["start"], e["end"], e["text"]) for e in row["entities"]] == spans
        scores += [(a["score"], b["score"]) for a, b in zip(row["entities"], theirs, strict=True)]
    return check_probabilities(*zip(*scores, strict=True), bounds)


def answers(model, items, **windows):
    answer = Answerer(model, **windows)
    return [answer(*pair) for pair in items]


def check_answers(got, want, bounds):
    ours, theirs = ([(row["answer"], row["start"], row["end"]) for row in side] for side in (got, want))
    assert ours == theirs
    return check_probabilities([row["score"] for row in got], [row["score"] for row in want], bounds)


TASKS = {
    "embed": (embeddings, check_embeddings),
    "sparse": (term_weights, check_term_weights),
    "fill-mask": (masks, check_masks),
    "classify": (labels, check_labels),
    "rerank": (relevances, check_relevances),
    "tag": (entities, check_entities),
    "answer": (answers, check_answers),
}


def reference(task, model, items):
    return TASKS[task][0](str(model), items)


def check(task, got, want, bounds):
    return TASKS[task][1](got, want, bounds)
