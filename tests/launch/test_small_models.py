"""Settings and splits that no public checkpoint covers, on small seeded models that transformers writes."""

import json
import shutil
import string

import numpy as np
import pytest
import torch
from command import refusal, rows, texts
from corpus import AWKWARD, SENTENCES
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import AutoTokenizer, BertConfig, BertForMaskedLM, BertTokenizer

LETTERS = [*string.ascii_lowercase, *".:"]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS, *(f"##{letter}" for letter in LETTERS)]
TEXTS = [*SENTENCES[:4], *(text for text in AWKWARD if "\0" not in text), SENTENCES[0] * 4]
MASKED = ["a [MASK] of tea", "[MASK] and [MASK]", "[MASK] " * 90]
HIDDEN = 96


def save_model(folder, adjust=None, **settings):
    """Fresh models have zero biases and equal norms, which would hide a bias added once for each rank."""
    torch.manual_seed(0)
    shape = {"num_hidden_layers": 2, "hidden_size": HIDDEN, "num_attention_heads": 12, "intermediate_size": 200}
    config = BertConfig(vocab_size=len(VOCABULARY) + 6, max_position_embeddings=128, **shape | settings)
    model = BertForMaskedLM(config).eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.uniform_(0.5, 1.5) if name.endswith("LayerNorm.weight") else weight.normal_(
                0, 0.5 if "bias" in name else 0.15
            )
        if adjust:
            adjust(model)
    model.save_pretrained(folder)
    BertTokenizer({token: i for i, token in enumerate(VOCABULARY)}).save_pretrained(folder)
    return model


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    return folder, save_model(folder)


def embed(folder, *options, dtype="fp32", items=TEXTS, **settings):
    got = rows("embed", "--model", folder, "--dtype", dtype, *texts(*items), *options, **settings)
    return np.array([row["embedding"] for row in got])


def encode(folder, items=TEXTS, **settings):
    return SentenceTransformer(str(folder), device="cpu").encode(items, **settings)


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * np.linalg.norm(want, axis=1).max())


def assert_masks_equal(folder, model, *options, **settings):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    got = rows("fill-mask", "--model", folder, "--dtype", "fp32", "--top-k", 20, *texts(*MASKED), *options, **settings)
    for row, text in zip(got, MASKED, strict=True):
        ids = tokenizer(text, return_tensors="pt").input_ids
        want = model(ids).logits[ids == tokenizer.mask_token_id].softmax(-1).detach()
        tokens = torch.tensor([[c["token_id"] for c in mask] for mask in row["masks"]])
        scores = [[c["score"] for c in mask] for mask in row["masks"]]
        np.testing.assert_allclose(scores, want.topk(20).values, atol=1e-5)
        np.testing.assert_allclose(scores, want.gather(1, tokens), atol=1e-5)


@pytest.mark.parametrize(("ranks", "tp"), [(1, 1), (2, 2), (3, 3), (3, 1), (5, 5), (6, 2), (6, 3), (8, 8)])
def test_every_factoring_and_uneven_heads(plain, ranks, tp):
    assert_close(embed(plain[0], "--tp", tp, "--max-batch-tokens", 8, ranks=ranks), encode(plain[0]))
    assert_masks_equal(*plain, "--tp", tp, ranks=ranks)


def test_the_reference_back_end(plain):
    assert_close(embed(plain[0], "--device", "reference"), encode(plain[0]))
    assert_masks_equal(*plain, "--device", "reference", "--tp", 2, ranks=2)


def test_more_ranks_than_heads(plain):
    message = refusal("embed", "--model", plain[0], "--tp", 16, "--text", "a", ranks=16, code=2)
    assert "12 attention heads; values that work: 1, 2, 4, 8" in message


@pytest.mark.parametrize("activation", ["gelu", "gelu_new", "gelu_pytorch_tanh", "relu"])
def test_activations(tmp_path, activation):
    model = save_model(tmp_path, hidden_act=activation)
    assert_close(embed(tmp_path), encode(tmp_path))
    assert_masks_equal(tmp_path, model)


def test_the_default_dtype_takes_an_odd_head_size(tmp_path):
    save_model(tmp_path, hidden_size=60)
    got, want = embed(tmp_path, "--normalize", dtype="auto"), encode(tmp_path, normalize_embeddings=True)
    assert (got * want).sum(axis=1).min() >= 0.9995


def test_an_untied_decoder(tmp_path):
    model = save_model(tmp_path, tie_word_embeddings=False)
    assert_masks_equal(tmp_path, model, "--tp", 2, ranks=2)
    tensors = load_file(tmp_path / "model.safetensors")
    del tensors["cls.predictions.decoder.weight"]
    save_file(tensors, tmp_path / "model.safetensors")
    assert "cls.predictions.decoder.weight" in refusal("fill-mask", "--model", tmp_path, "--text", "[MASK]")


def test_a_channel_whose_square_overflows_fp16(tmp_path):
    def enlarge(model):
        model.bert.encoder.layer[0].output.dense.bias[3] = 400

    save_model(tmp_path, enlarge)
    got, want = embed(tmp_path, "--normalize", dtype="auto"), encode(tmp_path, normalize_embeddings=True)
    assert (got * want).sum(axis=1).min() >= 0.9995


@pytest.mark.parametrize("task", ["embed", "fill-mask"])
def test_a_result_that_is_not_finite_is_an_error(tmp_path, task):
    def damage(model):
        model.bert.encoder.layer[1].intermediate.dense.weight[5, 5] = torch.nan

    save_model(tmp_path / "model", damage)
    job = [task, "--model", tmp_path / "model", "--text", "a [MASK]", "--output", tmp_path / "out.jsonl"]
    assert "--text:1: the result is not finite" in refusal(*job, "--on-error", "skip")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def save_sentence_model(folder, plain_folder, pooling, *more, **settings):
    SentenceTransformer(modules=[modules.Transformer(str(plain_folder)), pooling, *more], **settings).save(str(folder))


def test_every_pooling_mode_then_dense_modules(tmp_path, plain):
    modes = ("lasttoken", "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean")
    first, second = (
        modules.Dense(6 * HIDDEN, 33),
        modules.Dense(33, 7, bias=False, activation_function=torch.nn.Identity()),
    )
    save_sentence_model(tmp_path, plain[0], modules.Pooling(HIDDEN, modes), first, second, modules.Normalize())
    assert_close(embed(tmp_path, "--tp", 2, ranks=2), encode(tmp_path))
    raw = embed(tmp_path, "--normalize", "no")
    assert not np.allclose(np.linalg.norm(raw, axis=1), 1)
    assert_close(raw / np.linalg.norm(raw, axis=1, keepdims=True), encode(tmp_path))


@pytest.mark.parametrize("include_prompt", [True, False])
def test_prompts(tmp_path, plain, include_prompt):
    pooling = modules.Pooling(HIDDEN, ("mean", "weightedmean"), include_prompt=include_prompt)
    save_sentence_model(
        tmp_path, plain[0], pooling, prompts={"query": "find: ", "other": "x y z "}, default_prompt_name="query"
    )
    assert_close(embed(tmp_path), encode(tmp_path))
    assert_close(embed(tmp_path, "--prompt-name", "other"), encode(tmp_path, prompt_name="other"))
    assert_close(embed(tmp_path, "--prompt", "un"), encode(tmp_path, prompt="un"))
    assert_close(embed(tmp_path, "--prompt", ""), encode(tmp_path, prompt=""))
    assert "query" in refusal("embed", "--model", tmp_path, "--prompt-name", "nope", "--text", "a", code=2)


def test_options_override_the_folder(tmp_path, plain):
    save_sentence_model(tmp_path, plain[0], modules.Pooling(HIDDEN, "cls"))
    assert_close(embed(plain[0], "--pooling", "cls"), encode(tmp_path))
    assert_close(embed(tmp_path, "--dimensions", 9), encode(tmp_path, truncate_dim=9))
    assert_close(
        embed(tmp_path, "--dimensions", 9, "--normalize"), encode(tmp_path, truncate_dim=9, normalize_embeddings=True)
    )
    short = SentenceTransformer(str(tmp_path), device="cpu")
    short.max_seq_length = 7
    assert_close(embed(tmp_path, "--max-length", 7), short.encode(TEXTS))


def test_rows_of_ids_with_types_and_positions(plain):
    given = {"input_ids": [2, 9, 3, 66, 3], "token_type_ids": [0, 0, 0, 1, 1], "position_ids": [4, 5, 6, 7, 127]}
    job = ["embed", "--model", plain[0], "--dtype", "fp32", "--input", "-"]
    (got,) = rows(*job, input=json.dumps(given))
    want = plain[1].bert(**{key: torch.tensor([value]) for key, value in given.items()}).last_hidden_state.mean(1)
    assert_close([got["embedding"]], want.detach().numpy())
    for key, limit in [("input_ids", 67), ("token_type_ids", 2), ("position_ids", 128)]:
        assert f"1: {key} has {limit}" in refusal(*job, input=json.dumps(given | {key: [0, 0, limit, 0, 0]}))


def test_windows_are_the_embeddings_of_their_characters(plain):
    document = "é b c d . e f g : h i j k l m n o p q r s t u v w x y z"
    options = ["--window", 12, "--stride", 5, "--prompt", "q : "]
    got = rows("embed", "--model", plain[0], "--dtype", "fp32", *options, *texts(document, "", "a b"))
    spans = [(0, start, min(start + 15, len(document))) for start in range(0, 41, 10)] + [(1, 0, 0), (2, 0, 3)]
    assert [(row["row"], row["start"], row["end"]) for row in got] == spans
    pieces = [[document, "", "a b"][row][start:end] for row, start, end in spans]
    assert_close([row["embedding"] for row in got], encode(plain[0], pieces, prompt="q : "))


def cut_off(folder):
    with (folder / "model.safetensors").open("r+b") as file:
        file.truncate(file.seek(0, 2) - 100)


def change_config(**changes):
    def change(folder):
        (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))

    return change


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda folder: (folder / "model.safetensors").unlink(), ["model.safetensors"]),
        (lambda folder: (folder / "config.json").unlink(), ["config.json"]),
        (cut_off, ["model.safetensors", "cut"]),
        (change_config(intermediate_size=192), ["intermediate.dense.weight", "200", "192"]),
        (change_config(num_hidden_layers=3), ["encoder.layer.2"]),
        (change_config(model_type="gpt2"), ["config.json", "gpt2"]),
    ],
)
def test_a_bad_folder_ends_every_rank_with_one_message(tmp_path, plain, damage, words):
    folder = shutil.copytree(plain[0], tmp_path / "model")
    damage(folder)
    message = refusal("embed", "--model", folder, "--tp", 2, "--text", "a", "--output", tmp_path / "out.npy", ranks=4)
    assert all(word in message for word in words), message
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
