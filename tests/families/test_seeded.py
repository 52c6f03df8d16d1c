"""Every family and head against transformers, on small seeded models."""

import csv
import functools
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from checkpoint.mock_hub import COMMIT, MockHub
from command import json_lines, refusal, rows, run, texts, write_rows
from corpus import SENTENCES
from cuda.test_cuda import emulated, needs_emulator
from families.models import FAMILIES, HEADS, LONGEST, WITHOUT_HEADS, byte_pairs, save_model
from families.tasks import Bounds, answers, check, check_logits, check_vectors, reference, run_task
from safetensors.torch import save_file
from sentence_transformers import CrossEncoder, SentenceTransformer, SparseEncoder
from sentence_transformers.sentence_transformer import modules
from transformers import AutoModelForCausalLM, AutoModelForPreTraining, AutoTokenizer

EXACT, ROUNDED = Bounds(exact=True, probability=1e-5), Bounds(exact=False, probability=0.02)
FP32 = ("--dtype", "fp32")

# A token is about a letter, so the longer rows pass every sliding window and range of relative positions.
LONG = " ".join(SENTENCES)
TEXTS = ["a", " tea[SEP]pot </s> ", "Café, 東京 or  the 🙂 inn?", LONG[:170], LONG * 2]
PAIRS = [("tea", "pot"), (SENTENCES[1], TEXTS[2]), ("who slept?", LONG * 2), (LONG[:100], LONG[100:])]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @functools.cache
    def folder_of(family, task):
        folder = tmp_path_factory.mktemp(f"{family}-{task}")
        save_model(folder, family, task)
        return folder

    return folder_of


def items_for(task, folder):
    if task != "fill-mask":
        return PAIRS if task in ("rerank", "answer") else TEXTS
    mask = AutoTokenizer.from_pretrained(folder).mask_token
    return [mask, f"a  {mask} of tea", f"{mask} {LONG[:200]}{mask}. {LONG}"]


def assert_agrees(task, folder, *options, items=None, bounds=EXACT, **settings):
    items = items or items_for(task, folder)
    got = run_task(task, folder, items, *(FP32 if bounds.exact else ()), *options, **settings)
    check(task, got, reference(task, folder, items), bounds)


def spread(tasks):
    """Each family and each task meets every rank count."""
    with_heads = [family for family in FAMILIES if family not in WITHOUT_HEADS]
    return [(family, task, 1 + (f + t) % 3) for f, family in enumerate(with_heads) for t, task in enumerate(tasks)]


@pytest.mark.parametrize("family", FAMILIES)
def test_embeddings(saved, family):
    folder = saved(family, "embed")
    want = reference("embed", folder, TEXTS)
    for ranks in (1, 2, 3):
        check("embed", run_task("embed", folder, TEXTS, *FP32, ranks=ranks), want, EXACT)
    check("embed", run_task("embed", folder, TEXTS, ranks=1 + list(FAMILIES).index(family) % 3), want, ROUNDED)


@pytest.mark.parametrize(("family", "task", "ranks"), spread([task for task in HEADS if task != "embed"]))
def test_heads(saved, family, task, ranks):
    folder = saved(family, task)
    items = items_for(task, folder)
    want = reference(task, folder, items)
    check(task, run_task(task, folder, items, *FP32, ranks=ranks), want, EXACT)
    # Random weights leave many labels and spans nearly tied, so rounding would change which of them win.
    if task not in ("tag", "answer"):
        check(task, run_task(task, folder, items), want, ROUNDED)


@needs_emulator
@pytest.mark.parametrize(
    ("family", "task", "ranks", "bounds"),
    [
        ("roberta", "sparse", 2, ROUNDED),
        ("distilbert", "answer", 1, EXACT),
        ("mpnet", "classify", 3, EXACT),
        ("megatron-bert", "tag", 2, EXACT),
        ("electra", "fill-mask", 2, ROUNDED),
        ("t5-gated", "embed", 1, ROUNDED),
        ("modernbert", "fill-mask", 1, EXACT),
        ("modernbert-biased", "embed", 2, ROUNDED),
        ("qwen3", "embed", 3, EXACT),
        ("qwen3", "embed", 1, ROUNDED),
    ],
)
def test_the_emulated_gpu(saved, family, task, ranks, bounds):
    folder = saved(family, task)
    items = items_for(task, folder)[:2] + ([LONG[:150]] if task == "embed" else [])
    assert_agrees(task, folder, "--device", "cuda", items=items, bounds=bounds, ranks=ranks, env=emulated(90, 80, 80))


@pytest.mark.parametrize("family", ["roberta", "mpnet", "xlm-roberta-xl"])
def test_a_literal_pad_takes_no_position(saved, family):
    assert_agrees("embed", saved(family, "embed"), items=["tea<pad>pot <pad> and cup", "<pad>", "after them"])


@pytest.mark.parametrize(("pad", "limit"), [(1, 512), (3, 510)])
def test_positions_start_after_the_pad_id(tmp_path, pad, limit):
    specials = ["<s>", "</s>", "<unk>", "<mask>"]
    tokenizer = byte_pairs([*specials[:pad], "<pad>", *specials[pad:]])
    model = save_model(tmp_path, "roberta", tokenizer=tokenizer, limit=None, max_position_embeddings=514)
    ids = tokenizer(TEXTS, truncation=True, max_length=limit).input_ids
    assert len(ids[-1]) == limit
    want = [model(torch.tensor([row])).last_hidden_state[0].mean(0).tolist() for row in ids]
    check("embed", run_task("embed", tmp_path, TEXTS, *FP32), want, EXACT)
    too_long = ["--max-length", limit + 1]
    assert f"model's {limit} positions" in refusal("embed", "--model", tmp_path, "--text", "a", *too_long, code=2)


@pytest.mark.parametrize("family", ["qwen3", "t5"])
def test_the_modules_of_qwen3_embedding_and_sentence_t5(tmp_path, saved, family):
    after = [modules.Pooling(64, "lasttoken")] if family == "qwen3" else [modules.Pooling(64), modules.Dense(64, 24)]
    parts = [modules.Transformer(str(saved(family, "embed"))), *after, modules.Normalize()]
    SentenceTransformer(modules=parts, prompts={"query": "find: "}, default_prompt_name="query").save(str(tmp_path))
    assert_agrees("embed", tmp_path, ranks=2)


def test_qwen3_saved_as_a_language_model(tmp_path, saved):
    for kind in (AutoModelForCausalLM, AutoTokenizer):
        kind.from_pretrained(saved("qwen3", "embed")).save_pretrained(tmp_path)
    assert_agrees("embed", tmp_path)
    assert "no tokens" in refusal("embed", "--model", tmp_path, "--text", "")


def test_electras_discriminator_only_embeds(tmp_path, saved):
    for kind in (AutoModelForPreTraining, AutoTokenizer):
        kind.from_pretrained(saved("electra", "embed")).save_pretrained(tmp_path)
    assert_agrees("embed", tmp_path)
    for task in ("fill-mask", "tag"):
        assert refusal(task, "--model", tmp_path, "--text", "a").endswith("head; it can do embed, tokenize")


@pytest.mark.parametrize("size", [25, 96])
def test_tables_that_are_odd_or_wider_than_the_layers(tmp_path, size):
    save_model(tmp_path, "electra", "fill-mask", embedding_size=size)
    assert_agrees("fill-mask", tmp_path, bounds=ROUNDED, ranks=2)


@pytest.mark.parametrize(("family", "task"), [("roberta", "fill-mask"), ("t5-gated", "embed")])
def test_pickled_weights(tmp_path, family, task):
    torch.save(save_model(tmp_path, family, task).state_dict(), tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    assert_agrees(task, tmp_path, ranks=2)


@pytest.mark.parametrize("family", ["roberta", "distilbert", "modernbert"])
def test_an_untied_decoder(tmp_path, family):
    save_model(tmp_path, family, "fill-mask", tie_word_embeddings=False)
    assert_agrees("fill-mask", tmp_path)


def change_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("family", "task"),
    [("bert", "fill-mask"), ("roberta", "sparse"), ("modernbert", "fill-mask"), ("electra", "fill-mask")],
)
def test_a_stored_decoder_wins_over_tying(tmp_path, family, task):
    save_model(tmp_path, family, task, tie_word_embeddings=False)
    change_json(tmp_path / "config.json", tie_word_embeddings=True)
    assert_agrees(task, tmp_path)


def test_a_stored_copy_of_the_table_stays_tied(tmp_path, saved):
    weights = save_model(tmp_path, "bert", "fill-mask").state_dict()
    save_file({name: weight.clone() for name, weight in weights.items()}, tmp_path / "model.safetensors")

    def weight_bytes(folder):
        run("fill-mask", "--model", folder, *FP32, "--text", "[MASK]", "--stats", tmp_path / "stats.json")
        return json.loads((tmp_path / "stats.json").read_text())["ranks"][0]["weight_bytes"]

    assert weight_bytes(tmp_path) == weight_bytes(saved("bert", "fill-mask"))


@pytest.mark.parametrize("most", [1, 7, 100000])
def test_max_active_dims(tmp_path, saved, most):
    encoder = SparseEncoder(str(saved("distilbert", "sparse")), device="cpu", max_active_dims=most)
    encoder.save(str(tmp_path))
    change_json(tmp_path / "config_sentence_transformers.json", max_active_dims=most)
    want = encoder.encode(TEXTS, convert_to_sparse_tensor=False).numpy()
    got = run_task("embed", tmp_path, TEXTS, *FP32)
    assert [row["indices"] for row in got] == [np.flatnonzero(row).tolist() for row in want]
    check("sparse", got, want, EXACT)


@pytest.mark.parametrize("in_config", [False, True])
def test_a_chat_template_is_not_ignored(tmp_path, saved, in_config):
    save_model(tmp_path, "qwen3")
    if in_config:
        change_json(tmp_path / "tokenizer_config.json", chat_template="user {{ messages[0].content }}")
    else:
        (tmp_path / "chat_template.jinja").write_text("user {{ messages[0].content }}")
    job = ["embed", *FP32, "--text", "tea", "--model"]
    assert "chat_template" in refusal(*job, tmp_path)
    assert rows(*job, tmp_path, "--prompt", "") == rows(*job, saved("qwen3", "embed"))


def test_colberts_projection_is_not_left_out(tmp_path):
    weights = {f"bert.{name}": weight for name, weight in save_model(tmp_path, "bert").state_dict().items()}
    save_file(weights | {"linear.weight": torch.ones(8, 64)}, tmp_path / "model.safetensors")
    change_json(tmp_path / "config.json", architectures=["HF_ColBERT"])
    for options in (), ("--pooling", "none"):
        assert "linear.weight" in refusal("embed", "--model", tmp_path, "--text", "a", *options)


def test_guessed_pooling_is_said(saved):
    job = ["embed", "--model", saved("bert", "embed"), *FP32, "--text", "a"]
    assert "taken to be mean" in run(*job).stderr
    assert "modules.json" not in run(*job, "--pooling", "mean").stderr


def test_a_standard_prompt_that_was_not_saved(saved):
    folder = saved("bert", "embed")
    want = SentenceTransformer(str(folder), device="cpu").encode(TEXTS, prompt_name="query", batch_size=1)
    check("embed", run_task("embed", folder, TEXTS, *FP32, "--prompt-name", "query"), want, EXACT)
    assert "no prompt named" in refusal("embed", "--model", folder, "--text", "a", "--prompt-name", "passage", code=2)


def test_labels_from_1_stop_only_what_names_them(tmp_path):
    save_model(tmp_path, "bert", "classify")
    change_json(tmp_path / "config.json", id2label={1: "x", 2: "y", 3: "z"})
    assert_agrees("embed", tmp_path)
    assert "id2label" in refusal("classify", "--model", tmp_path, "--text", "a")


def cache_of(folder, cache, name):
    """As Python's libraries leave it behind a mirror, with no record of what the model lacks."""
    repository = cache / f"models--{name.replace('/', '--')}"
    shutil.copytree(folder, repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)


@pytest.fixture(params=["offline", "the hub is down"])
def no_hub(request, tmp_path):
    with MockHub({}) as hub:
        hub.refusal = (403,)
        offline = str(int(request.param == "offline"))
        yield {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": offline}


@pytest.mark.parametrize(
    ("task", "name", "text", "stated"),
    [
        ("embed", "sentence-transformers/some", ["--text", "a"], ["--pooling", "mean"]),
        ("rerank", "cross-encoder/some", ["--text", "a", "--pair", "b"], ["--activation", "sigmoid"]),
        ("classify", "some", ["--text", "a"], []),
    ],
)
def test_a_cache_that_transformers_filled(tmp_path, saved, no_hub, task, name, text, stated):
    cache_of(saved("bert", task), tmp_path / "cache", name)
    job = [task, *FP32, *text, "--model"]
    if stated:
        assert stated[0] in refusal(*job, "some", env=no_hub)
    assert rows(*job, "some", *stated, env=no_hub) == rows(*job, saved("bert", task))


def test_a_cache_that_sentence_transformers_filled(tmp_path, saved, no_hub):
    parts = [modules.Transformer(str(saved("bert", "embed"))), modules.Pooling(64, "cls")]
    SentenceTransformer(modules=parts).save(str(tmp_path / "model"))
    cache_of(tmp_path / "model", tmp_path / "cache", "owner/some")
    job = ["embed", *FP32, "--text", "a", "--model"]
    assert rows(*job, "owner/some", env=no_hub) == rows(*job, tmp_path / "model")


def test_a_sparse_encoder_folder(tmp_path, saved):
    encoder = SparseEncoder(str(saved("distilbert", "sparse")), device="cpu")
    encoder.save(str(tmp_path))
    want = encoder.encode(TEXTS, convert_to_sparse_tensor=False).numpy()
    check("sparse", run_task("embed", tmp_path, TEXTS, *FP32, ranks=2), want, EXACT)


def test_term_weights_never_hold_all_logits(tmp_path):
    vocabulary, tokens = 20011, 4096
    save_model(tmp_path, "bert", "sparse", vocab_size=vocabulary)
    options = ["--max-batch-tokens", tokens, "--stats", tmp_path / "stats.json"]
    for ranks in (3, 1):
        assert_agrees("sparse", tmp_path, *options, items=[*TEXTS, *SENTENCES], ranks=ranks)
    (rank,) = json.loads((tmp_path / "stats.json").read_text())["ranks"]
    assert rank["activation_bytes"] < 4 * vocabulary * tokens / 2


def test_a_vector_for_each_token(tmp_path, saved):
    folder = saved("modernbert", "embed")
    states = SentenceTransformer(str(folder), device="cpu").encode(TEXTS, output_value="token_embeddings")
    got = run_task("embed", folder, TEXTS, *FP32, "--pooling", "none", ranks=2)
    for row, want in zip(got, states, strict=True):
        check_vectors(row["embedding"], want.numpy(), EXACT)

    cut = ["--dimensions", 9, "--normalize", "--output", tmp_path / "out.npy"]
    run_task("embed", folder, TEXTS, *FP32, "--pooling", "none", *cut)
    check_vectors(np.load(tmp_path / "out.npy"), torch.nn.functional.normalize(torch.cat(states)[:, :9]).numpy(), EXACT)
    (index,) = tmp_path.glob("*.jsonl")
    ids = AutoTokenizer.from_pretrained(folder)(TEXTS, truncation=True).input_ids
    marks = [{"truncated": True} if len(tokens) == LONGEST else {} for tokens in ids]
    want = [{"row": row, "token_id": token} | marks[row] for row, tokens in enumerate(ids) for token in tokens]
    assert json_lines(index.read_text()) == want


@pytest.mark.parametrize(
    ("task", "problem"),
    [
        ("rerank", "regression"),
        ("rerank", None),
        ("classify", "regression"),
        ("classify", "multi_label_classification"),
    ],
)
def test_the_problem_type_chooses_the_activation(tmp_path, task, problem):
    save_model(tmp_path, "bert", task, problem_type=problem)
    assert_agrees("classify", tmp_path)


@pytest.mark.parametrize(
    ("activation", "function"), [("none", torch.clone), ("sigmoid", torch.sigmoid), ("softmax", torch.nn.Softmax(1))]
)
def test_the_activation_can_be_chosen(tmp_path, activation, function):
    save_model(tmp_path, "bert", "classify", problem_type=None if activation == "none" else "regression")
    got = run_task("classify", tmp_path, TEXTS, *FP32, "--activation", activation)
    want = function(torch.tensor(reference("classify", tmp_path, TEXTS)[1]))
    check_logits([list(row["scores"].values()) for row in got], want.numpy(), EXACT)


IDENTITY = "torch.nn.modules.linear.Identity"


@pytest.mark.parametrize(
    "setting",
    [{"sentence_transformers": {"activation_fn": IDENTITY}}, {"sbert_ce_default_activation_function": IDENTITY}, None],
)
def test_a_rerankers_saved_activation(tmp_path, saved, setting):
    plain = saved("bert", "rerank")
    if setting:
        save_model(tmp_path, "bert", "rerank", **setting)
    else:
        CrossEncoder(str(plain), device="cpu", activation_fn=torch.nn.Identity()).save(str(tmp_path))
    assert_agrees("rerank", tmp_path)
    got = run_task("rerank", tmp_path, PAIRS, *FP32, "--activation", "sigmoid")
    check("rerank", got, reference("rerank", plain, PAIRS), EXACT)
    assert got != run_task("rerank", tmp_path, PAIRS, *FP32)


def test_a_rerankers_default_prompt(tmp_path, saved):
    prompts = {"prompts": {"query": "find: "}, "default_prompt_name": "query"}
    CrossEncoder(str(saved("bert", "rerank")), device="cpu", **prompts).save(str(tmp_path))
    assert_agrees("rerank", tmp_path)


def test_no_softmax_over_one_label(saved):
    job = ["rerank", "--model", saved("bert", "rerank"), "--text", "a", "--pair", "b", "--activation", "softmax"]
    assert "one label" in refusal(*job, code=2)


@pytest.mark.parametrize(
    ("family", "has", "job", "can_do"),
    [
        ("bert", "embed", "rerank --pair b", "embed"),
        ("bert", "tag", "classify", "embed, tag"),
        ("bert", "rerank", "tag", "embed, classify, rerank"),
        ("roberta", "classify", "rerank --pair b", "embed, classify"),
        ("roberta", "fill-mask", "answer --pair b", "embed, fill-mask"),
        ("distilbert", "answer", "embed --sparse", "embed, answer"),
        ("modernbert", "tag", "answer --pair b", "embed, tag"),
        ("modernbert", "answer", "classify", "embed, answer"),
        ("modernbert", "classify", "fill-mask", "embed, classify"),
        ("t5", "embed", "fill-mask", "embed"),
        ("qwen3", "embed", "classify", "embed"),
    ],
)
def test_a_missing_head_is_refused(saved, family, has, job, can_do):
    message = refusal(*job.split(), "--model", saved(family, has), "--text", "a")
    assert message.endswith(f"head; it can do {can_do}, tokenize")


def write_table(path, names, pairs):
    records = [dict(zip(names, pair, strict=True)) for pair in pairs]
    if path.suffix == ".jsonl":
        write_rows(path, records)
    elif path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    else:
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([names, *pairs])
    return path


NAMED = ["--text-field", "left", "--pair-field", "right"]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_pairs_from_files(tmp_path, saved, suffix):
    folder = saved("bert", "rerank")
    want = reference("rerank", folder, PAIRS)
    for names, options in [(("document", "query"), []), (("context", "question"), []), (("right", "left"), NAMED)]:
        source = write_table(tmp_path / f"in.{suffix}", names, [pair[::-1] for pair in PAIRS])
        check("rerank", rows("rerank", "--model", folder, *FP32, "--input", source, *options), want, EXACT)
    assert "--text-field" in refusal("rerank", "--model", folder, "--input", source)


@pytest.mark.parametrize("task", ["rerank", "answer", "classify"])
@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_missing_second_text(tmp_path, saved, task, suffix):
    source = write_table(tmp_path / f"in.{suffix}", ("left", "right"), [("a", "b"), ("c", None), ("e", "f")])
    job = [task, "--model", saved("bert", task), "--input", source, *NAMED, "--output", tmp_path / "out.jsonl"]
    assert f"in.{suffix}:2: " in refusal(*job)
    run(*job, "--on-error", "skip")
    assert [row["row"] for row in json_lines((tmp_path / "out.jsonl").read_text())] == [0, 2]


@pytest.mark.parametrize(("family", "task"), [("bert", "classify"), ("roberta", "rerank")])
def test_pairs_from_the_command_line(saved, family, task):
    folder = saved(family, task)
    job = [task, "--model", folder, *FP32, "--pair", "pot", "--pair", LONG]
    check(task, rows(*job, *texts("tea", "x")), reference(task, folder, [("tea", "pot"), ("x", LONG)]), EXACT)
    check(task, rows(*job, *texts("tea")), reference(task, folder, [("tea", "pot"), ("tea", LONG)]), EXACT)
    assert "--pair for each --text" in refusal(*job, *texts("a", "b", "c"), code=2)


def test_answers_in_windows_of_a_given_size(saved):
    folder, items = saved("bert", "answer"), [("who", LONG), ("how", LONG[50:]), ("why", "so")]
    got = run_task("answer", folder, items, *FP32, "--window", 46, "--stride", 25)
    room = 46 - 3 - len("who")
    check("answer", got, answers(folder, items, window=46, overlap=room - 25), EXACT)


def test_an_empty_context_has_an_empty_answer(saved):
    got = run_task("answer", saved("bert", "answer"), [("who", ""), ("who", " ")])
    assert got == [{"row": row, "answer": "", "start": 0, "end": 0, "score": 0} for row in (0, 1)]


def in_fp32(value):
    """JSON has the shortest digits that give the same float."""
    if isinstance(value, dict):
        return {key: in_fp32(each) for key, each in value.items()}
    if isinstance(value, list):
        return [in_fp32(each) for each in value]
    return float(np.float32(value)) if isinstance(value, float) else value


@pytest.mark.parametrize("task", [task for task in HEADS if task != "embed"])
def test_parquet_holds_what_json_lines_do(tmp_path, saved, task):
    folder = saved("bert", task)
    items = ([""] if task == "tag" else []) + items_for(task, folder)
    run_task(task, folder, items, "--output", tmp_path / "out.parquet")
    uncut = {"truncated": False}  # which JSON leaves out
    stored = [uncut | row for row in pq.read_table(tmp_path / "out.parquet").to_pylist()]
    assert in_fp32(stored) == in_fp32([uncut | row for row in run_task(task, folder, items)])


@pytest.mark.parametrize("task", ["classify", "rerank", "tag", "answer"])
def test_parquet_types_do_not_depend_on_the_rows(tmp_path, saved, task):
    folder = saved("bert", task)
    run_task(task, folder, items_for(task, folder), "--output", tmp_path / "some.parquet")
    (tmp_path / "empty.jsonl").touch()
    run(task, "--model", folder, "--input", tmp_path / "empty.jsonl", "--output", tmp_path / "none.parquet")
    assert pq.read_schema(tmp_path / "none.parquet") == pq.read_schema(tmp_path / "some.parquet")


@pytest.mark.parametrize("family", ["modernbert", "qwen3", "t5"])
def test_memory_grows_with_the_length(tmp_path, family):
    """One head's scores at 8,192 tokens would take 256 MB."""
    save_model(tmp_path, family, limit=8192, max_position_embeddings=8192)

    def rank_at(length):
        sizes = ["--max-length", length, "--max-batch-tokens", length]
        job = ["embed", "--model", tmp_path, "--device", "cpu", "--text", LONG * 25, *sizes]
        run(*job, "--stats", tmp_path / "stats.json")
        stats = json.loads((tmp_path / "stats.json").read_text())
        assert stats["tokens"] == length
        return stats["ranks"][0]

    short, long = rank_at(1024), rank_at(8192)
    assert long["activation_bytes"] <= 8.1 * short["activation_bytes"]
    assert 0 < long["peak_bytes"] - short["peak_bytes"] <= long["activation_bytes"] + 32e6


@pytest.mark.parametrize("family", ["modernbert", "qwen3"])
def test_every_token_of_8192(tmp_path, family):
    model = save_model(tmp_path, family, limit=8192, max_position_embeddings=8192)
    ids = AutoTokenizer.from_pretrained(tmp_path)(LONG * 25, truncation=True, return_tensors="pt").input_ids
    with torch.inference_mode():
        want = model(ids).last_hidden_state[0].numpy()
    for options, bounds in (FP32, EXACT), ((), ROUNDED):
        output = ["--pooling", "none", "--output", tmp_path / "out.npy", "--overwrite"]
        run_task("embed", tmp_path, [LONG * 25], *options, *output)
        check_vectors(np.load(tmp_path / "out.npy"), want, bounds)


@pytest.mark.parametrize("family", ["bert", "roberta", "t5", "qwen3"])
@pytest.mark.parametrize("prompt", ["query: ", "Query:", "un"])
def test_one_window_is_the_whole_text(saved, family, prompt):
    job = ["embed", "--model", saved(family, "embed"), *FP32, "--prompt", prompt, *texts("the inn", "é a")]
    whole, windows = rows(*job), rows(*job, "--window", 64)
    assert [row["embedding"] for row in windows] == [row["embedding"] for row in whole]
    assert [(row["start"], row["end"]) for row in windows] == [(0, 7), (0, 3)]


def test_tokenized_pairs_keep_their_scores(saved):
    model, pair = ["--model", saved("bert", "rerank")], ["--text", "tea", "--pair", "pot"]
    (tokenized,) = rows("tokenize", *model, *pair)
    assert rows("rerank", *model, "--input", "-", input=json.dumps(tokenized)) == rows("rerank", *model, *pair)
    del tokenized["token_type_ids"]
    assert "needs token_type_ids" in refusal("rerank", *model, "--input", "-", input=json.dumps(tokenized))


def test_classify_finds_a_pair(saved):
    job, row = ["classify", "--model", saved("bert", "classify")], json.dumps({"text": "tea", "text_pair": "pot"})
    assert rows(*job, "--input", "-", input=row) == rows(*job, "--text", "tea", "--pair", "pot")
    assert rows(*job, "--input", "-", "--text-field", "text", input=row) == rows(*job, "--text", "tea")


@pytest.mark.parametrize(
    ("change", "words"),
    [({"architectures": None}, "has to say which kind"), ({"id2label": {0: "x", 1: "x", 2: "y"}}, 'are both "x"')],
)
def test_a_classifier_that_its_config_obscures(tmp_path, change, words):
    save_model(tmp_path, "bert", "classify")
    change_json(tmp_path / "config.json", **change)
    assert words in refusal("classify", "--model", tmp_path, "--text", "a")


def test_a_row_with_too_many_wide_results():
    job = ["embed", "--model", "random:tiny", "--sparse", "--window", 8, "--stride", 1, "--input", "-"]
    assert "limit of 2198 windows" in refusal(*job, input="a " * 3000)
