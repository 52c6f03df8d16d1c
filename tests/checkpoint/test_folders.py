"""Which settings of a model folder are read, and which are refused."""

import pytest
from checkpoint.support import (
    CLS,
    LAST,
    MAX,
    MEAN,
    SQRT,
    VOCABULARY,
    WEIGHTED,
    block,
    dense,
    load,
    modules,
    picked,
    plain,
    refused,
    sentence,
    values,
    write,
)

TRANSFORMER, WHOLE, POOLING = "sentence_bert_config.json", "config_sentence_transformers.json", "pool/config.json"
TOKENIZER = "tokenizer_config.json"
CASED = {TOKENIZER: {"do_lower_case": False}}
FLAGS = ["lasttoken", "weightedmean_tokens", "mean_sqrt_len_tokens", "mean_tokens", "max_tokens", "cls_token"]
NEW_NAMES = modules(
    ("sentence_transformers.base.modules.transformer.Transformer", ""),
    ("sentence_transformers.sentence_transformer.modules.pooling.Pooling", "pool"),
    ("sentence_transformers.base.modules.normalize.Normalize", "unit"),
)
PROMPTS = {"query": "q: ", "document": None}


def with_dense(**config):
    return sentence(("Dense", "d")) | dense("d", 8, 4, **config)


READ = {
    "transformers' defaults": (
        plain() | {"config.json": {"model_type": "bert"}},
        dict(
            layers=12,
            hidden=768,
            heads=12,
            inner=3072,
            vocabulary=30522,
            positions=512,
            token_types=2,
            epsilon=1e-12,
            activation="gelu",
            tied=True,
            max_length=512,
        ),
    ),
    "stated settings": (
        plain(layer_norm_eps=1e-5, type_vocab_size=1, tie_word_embeddings=False),
        dict(layers=1, hidden=8, heads=2, inner=16, vocabulary=10, token_types=1, epsilon=1e-5, tied=False),
    ),
    "settings that change nothing": (
        plain(
            is_decoder=False,
            pruned_heads={},
            quantization_config=None,
            position_embedding_type="absolute",
            auto_map={"AutoModelForMultipleChoice": "my.Head"},
        ),
        dict(hidden=8),
    ),
    "gelu_new": (plain(hidden_act="gelu_new"), dict(activation="gelu_tanh")),
    "gelu_pytorch_tanh": (plain(hidden_act="gelu_pytorch_tanh"), dict(activation="gelu_tanh")),
    "relu": (plain(hidden_act="relu"), dict(activation="relu")),
    "only vocab.txt": (plain(), dict(ids=[2, 5, 7, 3])),
    "vocab.txt, cased": (plain() | CASED, dict(ids=[2, 6, 7, 3])),
    "do_lower_case": (sentence() | CASED | {TRANSFORMER: {"do_lower_case": True}}, dict(ids=[2, 5, 7, 3])),
    "a tokenizer that fills the table": (plain(vocab_size=len(VOCABULARY)), dict(vocabulary=8)),
    "max_seq_length wins": (sentence() | {TOKENIZER: {"model_max_length": 128}}, dict(max_length=256)),
    "max_seq_length is capped": (sentence() | {TRANSFORMER: {"max_seq_length": 8192}}, dict(max_length=300)),
    "null max_seq_length": (
        sentence() | {TRANSFORMER: {"max_seq_length": None}, TOKENIZER: {"model_max_length": 99}},
        dict(max_length=99),
    ),
    "31 digits": (plain() | {TOKENIZER: {"model_max_length": int(1e30)}}, dict(max_length=300)),
    "max_length is no limit": (plain() | {TOKENIZER: {"max_length": 16}}, dict(max_length=300)),
    "the old max_len": (plain() | {TOKENIZER: {"max_len": 16}}, dict(max_length=16)),
    "a limit in tokenizer_args": (
        sentence() | {TRANSFORMER: {"max_seq_length": 9, "tokenizer_args": {"model_max_length": 7}}},
        dict(max_length=7),
    ),
    "an early file name": (
        sentence() | {TRANSFORMER: None, "sentence_distilbert_config.json": {"max_seq_length": 9}},
        dict(max_length=9),
    ),
    "no modules.json": (
        sentence() | {"modules.json": None, WHOLE: {"prompts": PROMPTS}},
        dict(pooling=[MEAN], modules=[], prompts={}, pool_prompt=True, dimensions=0, max_length=300),
    ),
    "one flag": (
        sentence() | {POOLING: {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}},
        dict(pooling=[CLS]),
    ),
    "all flags": (
        sentence() | {POOLING: {f"pooling_mode_{flag}": True for flag in FLAGS}},
        dict(pooling=[CLS, MAX, MEAN, SQRT, WEIGHTED, LAST]),
    ),
    "no flag": (sentence() | {POOLING: {"pooling_mode_mean_tokens": False}}, dict(pooling=[MEAN])),
    "a mode beats flags": (
        sentence() | {POOLING: {"pooling_mode": "max", "pooling_mode_cls_token": True}},
        dict(pooling=[MAX]),
    ),
    "a list of modes": (
        sentence() | {POOLING: {"pooling_mode": ["lasttoken", "weightedmean", "mean_sqrt_len_tokens", "cls"]}},
        dict(pooling=[LAST, WEIGHTED, SQRT, CLS]),
    ),
    "new type names": (
        sentence() | NEW_NAMES | {POOLING: {"pooling_mode": "cls"}},
        dict(pooling=[CLS], modules=["normalize"]),
    ),
    "paths with dots and slashes": (
        sentence() | modules(("Transformer", "."), ("Pooling", "./pool/")),
        dict(max_length=256),
    ),
    "prompts": (
        sentence() | {WHOLE: {"prompts": PROMPTS, "default_prompt_name": "query"}, POOLING: {"include_prompt": False}},
        dict(prompts={"query": "q: ", "document": ""}, default_prompt="q: ", pool_prompt=False),
    ),
    "an empty default prompt": (
        sentence() | {WHOLE: {"prompts": PROMPTS, "default_prompt_name": "document"}},
        dict(default_prompt=None),
    ),
    "a standard default prompt that was not saved": (
        sentence() | {WHOLE: {"default_prompt_name": "query"}},
        dict(default_prompt=None),
    ),
    "an early file name after an empty file": (
        sentence() | {TRANSFORMER: {}, "sentence_roberta_config.json": {"max_seq_length": 9}},
        dict(max_length=9),
    ),
    "truncate_dim": (sentence() | {WHOLE: {"truncate_dim": 7}}, dict(dimensions=7)),
    "truncate_dim that cuts nothing": (with_dense() | {WHOLE: {"truncate_dim": 7}}, dict(dimensions=0)),
}

OTHER_MODELS = {
    "model_type": "albert",
    "position_embedding_type": "alibi",
    "is_decoder": True,
    "is_causal": True,
    "add_cross_attention": True,
    "hidden_act": "mish",
    "quantization_config": {"quant_method": "gptq"},
    "auto_map": {"AutoModel": "my.Model"},
    "pruned_heads": {"0": [1]},
    "transformers_weights": "other.safetensors",
    "configuration_files": ["config.4.0.0.json"],
    "per_layer_config": {"0": {"intermediate_size": 4}},
    "num_attention_heads": 3,
    "layer_norm_eps": float("nan"),
    "tie_word_embeddings": "no",
}
OTHER_TRANSFORMERS = {
    "transformer_task": "fill-mask",
    "module_output_name": "sentence_embedding",
    "modality_config": {"text": {"method": "forward", "method_output_name": "pooler_output"}},
    "model_args": {"add_pooling_layer": True},
    "config_kwargs": {"num_hidden_layers": 3},
    "processing_kwargs": {"text": {"add_special_tokens": False}},
    "tokenizer_name_or_path": "other/model",
    "query_length": 32,
    "max_seq_length": -1,
}
REFUSED = {
    **{key: (plain(**{key: value}), "config.json", key) for key, value in OTHER_MODELS.items()},
    **{key: (sentence() | {TRANSFORMER: {key: value}}, TRANSFORMER, key) for key, value in OTHER_TRANSFORMERS.items()},
    **{
        f"hidden_size {size}": (plain(hidden_size=size), "hidden_size must be")
        for size in [0, -8, 8.5, 2**32 + 8, 1e300, "8", None, True]
    },
    "no model_type": (plain(model_type=None), "model_type is missing"),
    "no config.json": (plain() | {"config.json": None}, "has no config.json"),
    "broken config.json": (plain() | {"config.json": '{"a": '}, "config.json", "not valid JSON"),
    "config.json is a list": (plain() | {"config.json": []}, "config.json", "expected an object"),
    "an adapter": (plain() | {"adapter_config.json": {}}, "adapter_config.json", "PEFT"),
    "no tokenizer": (plain() | {"vocab.txt": None}, "tokenizer.json", "vocab.txt"),
    "an empty vocabulary": (plain() | {"vocab.txt": ""}, "vocab.txt"),
    "ids past the table": (plain(vocab_size=7), "ids up to 7", "vocab_size"),
    "a limit of one token": (sentence() | {TRANSFORMER: {"max_seq_length": 1}}, "limit of 1", "special tokens"),
    "an unknown mode": (sentence() | {POOLING: {"pooling_mode": "median"}}, POOLING, '"median"', "lasttoken"),
    "an unknown flag": (sentence() | {POOLING: {"pooling_mode_median": True}}, "pooling_mode_median"),
    "no modes": (sentence() | {POOLING: {"pooling_mode": []}}, "empty list"),
    "too many modes": (sentence() | {POOLING: {"pooling_mode": ["max"] * 7}}, "more than 6"),
    "no pooling settings": (sentence() | {POOLING: None}, f"has no {POOLING}"),
    "an unknown module": (sentence(("LayerNorm", "norm")), "modules.json", '"LayerNorm"'),
    "a custom module": (sentence(("my_code.Dense", "d")), '"my_code.Dense"'),
    "no Pooling": (sentence() | modules(("Transformer", "")), "modules.json", "a Pooling"),
    "two Poolings": (sentence(("Pooling", "pool")), "module 2"),
    "Dense before Pooling": (sentence() | modules(("Transformer", ""), ("Dense", "d")), "module 1"),
    "modules.json is an object": (sentence() | {"modules.json": {}}, "expected a list"),
    "a module is a number": (sentence() | {"modules.json": [3, 4]}, "type must be a string"),
    "a path that leaves": (sentence(("Dense", "a/../../d")), "not inside the folder"),
    "an absolute path": (sentence(("Dense", "/d")), "not inside the folder"),
    "Dense of another width": (with_dense(in_features=9), "d/config.json", "is 9", "gives 8"),
    "Dense with no width": (with_dense(out_features=None), "out_features is missing"),
    "Dense with a residual": (with_dense(use_residual=True), "use_residual"),
    "Dense on tokens": (with_dense(module_input_name="token_embeddings"), "module_input_name"),
    "Dense with a sigmoid": (with_dense(activation_function="torch.nn.Sigmoid"), "activation_function", "Sigmoid"),
    "Dense with no weights": (with_dense() | {"d/model.safetensors": None}, "d/model.safetensors"),
    "Normalize on tokens": (
        sentence() | NEW_NAMES | {"unit/config.json": {"module_input_name": "token_embeddings"}},
        "module_input_name",
    ),
    **{
        f"an unknown key in {file}": (
            files | {file: files.get(file, {}) | {"query_prefix": "[Q]"}},
            file,
            "query_prefix",
        )
        for files, file in [
            (sentence(), WHOLE),
            (with_dense(), "d/config.json"),
            (sentence() | NEW_NAMES, "unit/config.json"),
        ]
    },
    **{
        key: (plain() | {TOKENIZER: {key: ["other"]}}, TOKENIZER, key)
        for key in ("fast_tokenizer_files", "gguf_file", "init_inputs")
    },
    "an unknown default prompt": (sentence() | {WHOLE: {"default_prompt_name": "passage"}}, '"passage"'),
    "a prompt with NUL": (sentence() | {WHOLE: {"prompts": {"query": "a\0b"}}}, "prompts", "NUL"),
    "another class of model": (sentence() | {WHOLE: {"model_type": "MultiVectorEncoder"}}, WHOLE, "MultiVector"),
}


@pytest.mark.parametrize("case", READ)
def test_read(tmp_path, case):
    files, expected = READ[case]
    assert picked(load(write(tmp_path, files), text="Tea pot"), expected) == expected


@pytest.mark.parametrize("case", REFUSED)
def test_refused(tmp_path, case):
    files, *words = REFUSED[case]
    refused(write(tmp_path / "model", files), saying=[str(tmp_path), *words])


def test_dense_modules_keep_their_order_and_their_tensors(tmp_path):
    files = sentence(("Dense", "z last"), ("Dense", "a/first"), ("Normalize", "absent"))
    files[POOLING] = {"pooling_mode": ["cls", "mean"]}
    files |= dense("z last", 16, 5) | dense(
        "a/first", 5, 3, bias=False, activation_function="torch.nn.modules.linear.Identity"
    )
    wide, narrow, last = load(write(tmp_path, files))["modules"]
    assert [wide[1:], narrow[1:], last] == [[16, 5, True, "tanh"], [5, 3, False, "identity"], "normalize"]
    shapes = {f"{wide[0]}.weight": (5, 16), f"{wide[0]}.bias": (5,), f"{narrow[0]}.weight": (3, 5)}
    tensors = load(tmp_path, *(block(name, shape) for name, shape in shapes.items()))["tensors"]
    assert [tensor.tolist() for tensor in tensors] == [values(*shape).tolist() for shape in shapes.values()]


def test_transformer_in_a_subfolder(tmp_path):
    inner = {
        f"0_Transformer/{name}": content for name, content in (plain() | {TRANSFORMER: {"max_seq_length": 9}}).items()
    }
    files = inner | modules(("Transformer", "0_Transformer"), ("Pooling", "pool")) | {POOLING: {}}
    model = load(write(tmp_path, files), block("w", (4, 8)), text="pot")
    assert (model["max_length"], model["ids"]) == (9, [2, 7, 3])
    assert (model["tensors"][0] == values(4, 8)).all()


def test_settings_alone_need_no_weights(tmp_path):
    files = with_dense() | {"model.safetensors": None, "d/model.safetensors": None}
    assert load(write(tmp_path, files), weights=False)["hidden"] == 8


def test_a_file_is_not_a_folder(tmp_path):
    refused(write(tmp_path, plain()) / "config.json", saying=["is a file"])
