"""Folders and files as torch, transformers and sentence-transformers save and read them today."""

import pytest
import torch
from checkpoint.support import (
    CLS,
    CONFIG,
    MAX,
    MEAN,
    VOCABULARY,
    block,
    check_blocks,
    family,
    load,
    picked,
    plain,
    refused,
    write,
)
from sentence_transformers import CrossEncoder, SentenceTransformer, SparseEncoder
from sentence_transformers.sentence_transformer import modules
from tokenizers import Tokenizer
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForSequenceClassification,
    BertConfig,
    BertForMaskedLM,
    BertForSequenceClassification,
    BertModel,
    BertTokenizer,
)


def save_bert(folder, architecture, **config):
    torch.manual_seed(0)
    architecture(BertConfig(**CONFIG, **config)).save_pretrained(folder)
    BertTokenizer({token: i for i, token in enumerate(VOCABULARY)}).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = save_bert(tmp_path_factory.mktemp("encoder"), BertModel)
    steps = [
        modules.Transformer(folder, max_seq_length=200),
        modules.Pooling(8, ("mean", "max"), include_prompt=False),
        modules.Dense(16, 6, activation_function=torch.nn.GELU()),
        modules.Normalize(),
    ]
    return SentenceTransformer(
        modules=steps, prompts={"query": "tea "}, default_prompt_name="query", truncate_dim=4, device="cpu"
    )


def check_equal(folder, tensors):
    got = load(folder, *(block(name, tensor.shape) for name, tensor in tensors.items()))["tensors"]
    assert dict(zip(tensors, (array.tolist() for array in got), strict=True)) == {
        name: tensor.tolist() for name, tensor in tensors.items()
    }


def check_tensors(folder, reference):
    scope = load(folder)["modules"][0][0]
    tensors = reference[0].model.state_dict() | reference[2].linear.state_dict(prefix=f"{scope}.")
    check_equal(folder, tensors)


def test_saved_folder(reference, tmp_path):
    reference.save(str(tmp_path), create_model_card=False)
    model = load(tmp_path, text="Tea pot")
    expected = dict(
        max_length=200,
        pooling=[MEAN, MAX],
        pool_prompt=False,
        dimensions=4,
        default_prompt="tea ",
        prompts=reference.prompts,
        ids=reference.tokenizer("Tea pot")["input_ids"],
    )
    assert picked(model, expected) == expected
    assert [model["modules"][0][1:], model["modules"][1]] == [[16, 6, True, "gelu"], "normalize"]
    check_tensors(tmp_path, reference)


def test_stored_padding_and_truncation_are_ignored(reference, tmp_path):
    reference.save(str(tmp_path), create_model_card=False)
    stored = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    stored.enable_padding(length=128)
    stored.enable_truncation(128)
    stored.save(str(tmp_path / "tokenizer.json"))
    assert [len(load(tmp_path, text="pot " * words)["ids"]) for words in (1, 198, 250)] == [3, 200, 200]


def test_saved_cross_encoder(tmp_path):
    source = save_bert(tmp_path / "source", BertForSequenceClassification, num_labels=1)
    model = CrossEncoder(source, activation_fn=torch.nn.Identity(), max_length=99, device="cpu")
    model.save(str(tmp_path / "saved"), create_model_card=False)
    expected = dict(classifier=True, labels=["LABEL_0"], rerank="raw", max_length=99, sparse=False)
    assert picked(load(tmp_path / "saved"), expected) == expected


def test_saved_sparse_encoder(tmp_path):
    model = SparseEncoder(save_bert(tmp_path / "source", BertForMaskedLM), device="cpu")
    model.save(str(tmp_path / "saved"), create_model_card=False)
    assert load(tmp_path / "saved")["sparse"]


LAYOUTS = pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "plain"])


@LAYOUTS
def test_pickled_modules(reference, tmp_path, is_zip):
    reference.save(str(tmp_path), create_model_card=False)
    for part, module in [("2_Dense", reference[2]), ("", reference[0].model)]:
        (tmp_path / part / "model.safetensors").unlink()
        torch.save(module.state_dict(), tmp_path / part / "pytorch_model.bin", _use_new_zipfile_serialization=is_zip)
    check_tensors(tmp_path, reference)


@LAYOUTS
@pytest.mark.parametrize("protocol", [2, 4])
def test_pickled_views(tmp_path, is_zip, protocol):
    base = torch.randn(701, 333, generator=torch.Generator().manual_seed(0))
    views = {
        "whole": base,
        "tied": base,
        "parameter": torch.nn.Parameter(base[:9]),
        "rows": base[5:600],
        "columns": base[:, 7:300],
        "one_column": base[3:, 5],
        "transposed": base.T,
        "transposed_part": base.half()[2:, 9:200].T,
        "bf16": base.bfloat16(),
    }
    unused = {"position_ids": torch.arange(5).expand(2, -1), "empty": torch.zeros(0), "step": 3, "rate": 0.1}
    write(tmp_path, plain() | {"model.safetensors": None})
    torch.save(
        views | unused, tmp_path / "pytorch_model.bin", pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip
    )
    for name, view in views.items():
        check_blocks(tmp_path, name, view.detach().float().numpy())


def test_pickled_shards(tmp_path):
    tensors = {"a": torch.arange(3.0), "b": torch.eye(2)}
    index = {"weight_map": {name: f"{name}.bin" for name in tensors}}
    write(tmp_path, plain() | {"model.safetensors": None, "pytorch_model.bin.index.json": index})
    for name, tensor in tensors.items():
        torch.save({name: tensor}, tmp_path / f"{name}.bin")
    check_equal(tmp_path, tensors)
    (tmp_path / "b.bin").unlink()
    refused(tmp_path, saying=["b.bin, which is missing"])


def as_transformers_reads(c):
    """The driver's keys, from the attributes that each family's modeling file uses."""

    def first(*keys, default=0):
        return next((getattr(c, key) for key in keys if hasattr(c, key)), default)

    kind = c.model_type
    activation = first("dense_act_fn", "hidden_activation", "activation", "hidden_act")
    expected = dict(
        layers=c.num_hidden_layers,
        hidden=c.hidden_size,
        heads=c.num_attention_heads,
        key_heads=first("num_key_value_heads", "num_attention_heads"),
        head_size=first("head_dim", default=c.hidden_size // c.num_attention_heads),
        inner=first("d_ff", "hidden_dim", "intermediate_size"),
        vocabulary=c.vocab_size,
        token_types=first("type_vocab_size"),
        positions=first("max_position_embeddings", default=8192),
        epsilon=first("layer_norm_epsilon", "norm_eps", "rms_norm_eps", "layer_norm_eps", default=1e-12),
        activation={"gelu_new": "gelu_tanh"}.get(activation, activation),
        buckets=first("relative_attention_num_buckets"),
        labels=[c.id2label[i] for i in range(c.num_labels)],
    )
    if kind == "t5":
        return expected | dict(gated=c.is_gated_act, distance=c.relative_attention_max_distance)
    expected["tied"] = c.tie_word_embeddings
    if kind == "qwen3":
        return expected | dict(theta=c.rope_parameters["rope_theta"], biases=[c.attention_bias, 0, 0, 0, 0])
    if kind == "modernbert":
        return expected | dict(
            theta=c.rope_parameters["full_attention"]["rope_theta"],
            local_theta=c.rope_parameters["sliding_attention"]["rope_theta"],
            reach=c.sliding_window,
            local_layers=[layer == "sliding_attention" for layer in c.layer_types],
            biases=[c.attention_bias, c.mlp_bias, c.norm_bias, c.classifier_bias, c.decoder_bias],
            head_activation=c.classifier_activation,
            head_pooling={"cls": CLS, "mean": MEAN}[c.classifier_pooling],
        )
    return expected


KINDS = [
    "bert",
    "roberta",
    "xlm-roberta",
    "camembert",
    "distilbert",
    "mpnet",
    "t5",
    "megatron-bert",
    "xlm-roberta-xl",
    "modernbert",
    "qwen3",
    "electra",
]
SMALL = dict(num_hidden_layers=2, hidden_size=8, num_attention_heads=2, vocab_size=10, pad_token_id=1)
SETTINGS = [
    *((kind, {}) for kind in KINDS),
    *((kind, SMALL) for kind in KINDS if kind != "qwen3"),
    ("bert", dict(num_labels=3)),
    ("bert", dict(id2label={"1": "yes", "0": "no"})),
    ("bert", dict(id2label={"1": "yes", "0": "no"}, num_labels=3)),
    ("distilbert", dict(n_layers=2, dim=8, n_heads=4, hidden_dim=5, activation="relu", sinusoidal_pos_embds=True)),
    ("distilbert", dict(dim=8, hidden_size=24)),
    ("t5", dict(num_layers=2, d_model=9, num_heads=4, d_kv=3, d_ff=5, layer_norm_epsilon=1e-3)),
    ("t5", dict(relative_attention_num_buckets=8, relative_attention_max_distance=20)),
    *(("t5", dict(feed_forward_proj=form)) for form in ["gelu", "gated-gelu", "gated-silu"]),
    ("t5", dict(feed_forward_proj="gated-gelu", dense_act_fn="gelu", is_gated_act=False)),
    ("modernbert", dict(global_rope_theta=5e3, local_rope_theta=70.0, global_attn_every_n_layers=2, local_attention=9)),
    (
        "modernbert",
        dict(rope_parameters={"full_attention": {"rope_theta": 9.0}}, global_rope_theta=5.0, sliding_window=7),
    ),
    ("modernbert", dict(num_hidden_layers=2, layer_types=["sliding_attention", "full_attention"], norm_eps=1e-3)),
    ("modernbert", dict(attention_bias=True, norm_bias=True, decoder_bias=False, classifier_pooling="mean")),
    (
        "modernbert",
        dict(mlp_bias=True, norm_bias=True, classifier_activation="silu", position_embedding_type="sans_pos"),
    ),
    ("modernbert", dict(classifier_bias=True, hidden_activation="relu")),
    ("qwen3", dict(rope_theta=1e6, rope_scaling=None, num_key_value_heads=8, head_dim=64, attention_bias=True)),
    ("qwen3", dict(rope_parameters={"rope_theta": 9.0}, rope_theta=5.0, rms_norm_eps=1e-3, tie_word_embeddings=True)),
    ("qwen3", dict(num_attention_heads=4, num_key_value_heads=None, sliding_window=16, max_window_layers=1)),
]


@pytest.mark.parametrize(("kind", "settings"), SETTINGS, ids=str)
def test_settings_as_written_and_as_saved_again(tmp_path, kind, settings):
    config = AutoConfig.from_pretrained(write(tmp_path, family(kind, **settings)))
    expected = as_transformers_reads(config)
    assert picked(load(tmp_path), expected) == expected
    config.save_pretrained(tmp_path)
    assert picked(load(tmp_path), expected) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_tensor_names_with_and_without_a_head(tmp_path, kind):
    torch.manual_seed(0)
    sizes = SMALL | dict(intermediate_size=4, hidden_dim=4, d_ff=4, head_dim=4, num_key_value_heads=1)
    for architecture in (AutoModel, AutoModelForSequenceClassification):
        model = architecture.from_config(AutoConfig.for_model(kind, **sizes))
        model.save_pretrained(write(tmp_path, family(kind)))
        prefix = "" if architecture is AutoModel else f"{model.base_model_prefix}."
        check_equal(tmp_path, {name.removeprefix(prefix): tensor for name, tensor in model.state_dict().items()})
