"""Lengths, tensor names and refusals of each family. test_saved_folder.py compares settings with transformers'."""

import pytest
from checkpoint.support import LAST, MEAN, block, family, load, modules, picked, refused, safetensors, values, write

WHOLE, TRANSFORMER, SPLADE = "config_sentence_transformers.json", "sentence_bert_config.json", "1/config.json"
SIGMOID, IDENTITY = "torch.nn.modules.activation.Sigmoid", "torch.nn.modules.linear.Identity"
OLD_KEY = "sbert_ce_default_activation_function"


def reranker(**config):
    return family("bert", id2label={"0": "LABEL_0"}, **config)


def cross_encoder(activation, **config):
    whole = {"model_type": "CrossEncoder", "activation_fn": activation}
    return reranker(**config) | modules(("Transformer", "")) | {WHOLE: whole}


def splade(**pooling):
    package = "sentence_transformers.sparse_encoder.models"
    listed = modules((f"{package}.MLMTransformer.MLMTransformer", ""), (f"{package}.SpladePooling", "1"))
    return family("distilbert") | listed | {WHOLE: {"model_type": "SparseEncoder"}, SPLADE: pooling}


READ = {
    "514 rows, pad id 1": (family("roberta", max_position_embeddings=514), dict(first_position=2, max_length=512)),
    "514 rows, pad id 3": (
        family("xlm-roberta", 512, max_position_embeddings=514, pad_token_id=3),
        dict(first_position=4, positions=514, max_length=510),
    ),
    "BERT counts from 0": (family("bert", pad_token_id=3), dict(first_position=0, max_length=512)),
    "MPNet's own padding id": (family("mpnet", pad_token_id=0), dict(first_position=2, max_length=510)),
    "T5 with no limit": (family("t5"), dict(positions=8192, max_length=512)),
    "T5 with an unlimited tokenizer": (family("t5", int(1e30)), dict(positions=8192, max_length=512)),
    "T5 with a limit": (family("t5", 1024), dict(positions=8192, max_length=1024)),
    "T5 with a high limit": (family("t5", 10_000), dict(positions=10_000, max_length=10_000)),
    "a causal LM": (family("qwen3", architectures=["Qwen3ForCausalLM"]), dict(pooling=[LAST])),
    "Qwen3 with no head": (family("qwen3", architectures=["Qwen3Model"]), dict(pooling=[MEAN])),
    "a tagger": (family("bert", architectures=["BertForTokenClassification"]), dict(tagger=True, classifier=False)),
    "a classifier": (
        family("bert", architectures=["BertForSequenceClassification"]),
        dict(tagger=False, classifier=True),
    ),
    "labels that are numbers": (family("bert", id2label={"1": 5, "0": -1}), dict(labels=["-1", "5"])),
    "two labels": (family("bert"), dict(scoring="softmax", rerank="raw")),
    "many at once": (family("bert", problem_type="multi_label_classification"), dict(scoring="sigmoid")),
    "one label": (reranker(), dict(scoring="sigmoid", rerank="sigmoid")),
    "regression": (reranker(problem_type="regression"), dict(scoring="raw", rerank="sigmoid")),
    "the old activation key": (reranker(**{OLD_KEY: IDENTITY}), dict(scoring="sigmoid", rerank="raw")),
    "the newer key wins": (
        reranker(sentence_transformers={"activation_fn": IDENTITY}, **{OLD_KEY: SIGMOID}),
        dict(rerank="raw"),
    ),
    "a CrossEncoder's own file wins": (
        cross_encoder(SIGMOID, sentence_transformers={"activation_fn": IDENTITY}),
        dict(rerank="sigmoid"),
    ),
    "a CrossEncoder that states none": (cross_encoder(None, **{OLD_KEY: IDENTITY}), dict(rerank="raw")),
    "an older SPLADE": (splade(pooling_strategy="max", word_embedding_dimension=9), dict(sparse=True, pooling=[MEAN])),
}

YARN = {"rope_type": "yarn", "factor": 4.0}
OTHER_MODELS = [
    ("roberta", "position_embedding_type", "relative_key"),
    ("roberta", "pad_token_id", None),
    ("roberta", "max_position_embeddings", 2),
    ("megatron-bert", "is_decoder", True),
    ("distilbert", "activation", "mish"),
    ("mpnet", "relative_attention_num_buckets", 64),
    ("t5", "is_decoder", True),
    ("t5", "feed_forward_proj", "split-relu"),
    ("t5", "relative_attention_num_buckets", 2),
    ("t5", "relative_attention_max_distance", 8),
    ("modernbert", "rope_scaling", YARN),
    ("modernbert", "rope_parameters", {"full_attention": YARN}),
    ("modernbert", "rope_parameters", {"rope_theta": 5.0}),
    ("modernbert", "local_rope_theta", None),
    ("modernbert", "local_attention", 1),
    ("modernbert", "layer_types", ["full_attention"]),
    ("modernbert", "layer_types", ["chunked_attention"] * 22),
    ("modernbert", "head_dim", 32),
    ("modernbert", "classifier_pooling", "max"),
    ("modernbert", "is_causal", True),
    ("qwen3", "rope_scaling", YARN),
    ("qwen3", "rope_parameters", YARN),
    ("qwen3", "rope_theta", 0),
    ("qwen3", "partial_rotary_factor", 0.5),
    ("qwen3", "use_sliding_window", True),
    ("qwen3", "layer_types", ["sliding_attention"] * 32),
    ("qwen3", "is_causal", False),
    ("qwen3", "use_bidirectional_attention", True),
    ("qwen3", "num_key_value_heads", 5),
    ("qwen3", "head_dim", 7),
    ("electra", "is_decoder", True),
    ("electra", "position_embedding_type", "relative_key"),
    ("electra", "embedding_size", 0),
    ("bert", "problem_type", "ranking"),
    ("bert", "auto_map", {"AutoModelForSequenceClassification": "my.Head"}),
    ("bert", OLD_KEY, "torch.nn.modules.activation.Tanh"),
]
REFUSED = {
    **{
        f"{kind} {key} {row}": (family(kind, **{key: value}), "config.json", key)
        for row, (kind, key, value) in enumerate(OTHER_MODELS)
    },
    "heads too wide": (family("t5", num_heads=2**19, d_kv=2**19), "wider"),
    "a CrossEncoder's own code": (cross_encoder("my.Sigmoid"), WHOLE, "activation_fn", "my.Sigmoid"),
    "a CrossEncoder that generates": (
        cross_encoder(None) | {TRANSFORMER: {"transformer_task": "text-generation"}},
        "text-generation",
    ),
    "a CrossEncoder that pools": (cross_encoder(None) | modules(("Transformer", ""), ("Pooling", "1")), "module 1"),
    "SPLADE by sum": (splade(pooling_strategy="sum"), SPLADE, "pooling_strategy"),
    "SPLADE with two logarithms": (splade(activation_function="log1p_relu"), SPLADE, "log1p_relu"),
    "a SparseEncoder that pools": (splade() | modules(("Transformer", ""), ("Pooling", "1")), "SpladePooling"),
    "SPLADE in a dense model": (splade() | {WHOLE: {}}, "module 0"),
}


# Journals and receipts store these, so none may ever change.
IDS = {
    "bert": 0,
    "roberta": 1,
    "xlm-roberta": 1,
    "camembert": 1,
    "distilbert": 2,
    "mpnet": 3,
    "t5": 4,
    "megatron-bert": 5,
    "xlm-roberta-xl": 6,
    "modernbert": 7,
    "qwen3": 8,
    "electra": 9,
}


def test_every_model_type_keeps_its_id(tmp_path):
    assert {kind: load(write(tmp_path, family(kind)))["family"] for kind in IDS} == IDS
    refused(write(tmp_path, family("other")), saying=[f"(supported: {', '.join(IDS)})"])


@pytest.mark.parametrize("case", READ)
def test_read(tmp_path, case):
    files, expected = READ[case]
    assert picked(load(write(tmp_path, files)), expected) == expected


@pytest.mark.parametrize("case", REFUSED)
def test_refused(tmp_path, case):
    files, *words = REFUSED[case]
    refused(write(tmp_path, files), saying=words)


TABLE = "embeddings.word_embeddings.weight"
# The first of the stored names is the one that must be read.
SPELLINGS = [
    ("roberta", ["roberta.embeddings.LayerNorm.gamma"], "embeddings.LayerNorm.weight"),
    ("roberta", ["embeddings.LayerNorm.beta"], "embeddings.LayerNorm.bias"),
    ("roberta", ["lm_head.decoder.bias", "lm_head.bias"], "lm_head.bias"),
    ("mpnet", ["lm_head.bias"], "lm_head.decoder.bias"),
    ("roberta", [f"roberta.{TABLE}", "lm_head.decoder.weight"], TABLE),
    ("bert", ["cls.predictions.decoder.weight"], TABLE),
    ("xlm-roberta-xl", ["lm_head.decoder.weight"], TABLE),
    ("distilbert", ["vocab_projector.weight"], TABLE),
    ("distilbert", ["transformer.layer.0.ffn.lin1.bias"], "transformer.layer.0.ffn.lin1.bias"),
    ("t5", ["encoder.embed_tokens.weight", "shared.weight"], "shared.weight"),
    ("t5", ["transformer.decoder.embed_tokens.weight", "lm_head.weight"], "shared.weight"),
    ("t5", ["lm_head.weight"], "shared.weight"),
    ("modernbert", ["decoder.weight"], "embeddings.tok_embeddings.weight"),
    ("qwen3", ["lm_head.weight"], "embed_tokens.weight"),
    ("electra", ["generator_lm_head.weight"], TABLE),
]


@pytest.mark.parametrize(("kind", "stored", "asked"), SPELLINGS, ids=str)
def test_spellings(tmp_path, kind, stored, asked):
    weights = safetensors({name: values(8, seed=seed) for seed, name in enumerate(stored)})
    write(tmp_path, family(kind, tie_word_embeddings=True) | {"model.safetensors": weights})
    model = load(tmp_path, block(asked, (8,)))
    assert (model["tensors"][0].tolist(), model["notices"]) == (values(8).tolist(), "")


@pytest.mark.parametrize(("kind", "table"), [("roberta", TABLE), ("t5", "shared.weight")])
def test_a_decoder_that_is_not_tied_is_no_table(tmp_path, kind, table):
    weights = safetensors({"lm_head.weight": values(8), "lm_head.decoder.weight": values(8)})
    write(tmp_path, family(kind, tie_word_embeddings=False) | {"model.safetensors": weights})
    refused(tmp_path, block(table, (8,)), saying=[f"no tensor {table}"])


@pytest.mark.parametrize("keys", [("0", "2"), ("0", "00"), ("1", "2")])
def test_labels_that_do_not_count_from_0(tmp_path, keys):
    model = load(write(tmp_path, family("bert", id2label=dict.fromkeys(keys, "a"))))
    assert model["labels"] == ["LABEL_0", "LABEL_1"]
    assert "config.json: id2label must have the keys 0 to 1" in model["label_fault"]
