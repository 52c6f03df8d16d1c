"""Small tokenizer folders, each of which shows one rule of loading."""

import json

from tokenizers import pre_tokenizers


def write_folder(folder, files):
    for name, content in {"config.json": {"model_type": "bert"}, **files}.items():
        if content is not None:
            (folder / name).write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return folder


SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
LETTERS = list("abABé東_.")
VOCABULARY = [*SPECIALS, *LETTERS, "e", "ab", "<", ">", "<s>", "</s>", *(f"##{c}" for c in "abeéAB東"), "@@a", "@@b"]


def added(content, id=0, **flags):
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    return {"id": id, "content": content, **plain, **flags}


def tokenizer_json(model=None, **stages):
    steps = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": False}
    pieces = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    return {
        "added_tokens": [added(token, id, special=True) for id, token in enumerate(SPECIALS)],
        "normalizer": {"type": "BertNormalizer", **steps},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {**pieces, "vocab": {token: id for id, token in enumerate(VOCABULARY)}, **(model or {})},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        **stages,
    }


def template(*names):
    single = [{"Sequence" if name == "A" else "SpecialToken": {"id": name, "type_id": 0}} for name in names]
    second = [{"Sequence": {"id": "B", "type_id": 2}}, {"SpecialToken": {"id": "two", "type_id": 1}}]
    specials = {
        "one": {"id": "one", "ids": [4], "tokens": ["x"]},
        "two": {"id": "two", "ids": [3, 2], "tokens": ["x"] * 2},
    }
    return {"type": "TemplateProcessing", "single": single, "pair": [*single, *second], "special_tokens": specials}


def folder_of(tokenizer=None, files=None, **config):
    source = {"tokenizer.json": tokenizer} if tokenizer else {"vocab.txt": "\n".join(VOCABULARY) + "\n"}
    return {**source, "tokenizer_config.json": config or None, **(files or {})}


GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}
UNUSUAL = tokenizer_json(
    {"type": "WordPiece", "unk_token": "[PAD]", "continuing_subword_prefix": "@@", "max_input_chars_per_word": 3},
    post_processor=template("two", "A", "one"),
    added_tokens=[added("<y>", 90), added("<x>", 80, normalized=True)],
)
STORED = {
    "truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
    "padding": {"strategy": {"Fixed": 128}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "<x>"},
}
UNCLEAN = {"type": "BertNormalizer", "clean_text": False, "handle_chinese_chars": False, "lowercase": True}
FOLDERS = {
    "vocab.txt alone": folder_of(),
    "vocab.txt with CRLF": {"vocab.txt": "\r\n".join(VOCABULARY) + "\r\n"},
    "vocab.txt with blanks and repeats": {"vocab.txt": "\n".join(["a", "", "", "b\u3000 ", " e", *VOCABULARY[:6]])},
    "special tokens missing from vocab.txt": {"vocab.txt": "[UNK]\na\nb\n##a"},
    "tokenizer.json wins over vocab.txt": folder_of(tokenizer_json(), {"vocab.txt": "[UNK]\nb\na"}),
    "BertTokenizer lower-cases by default": folder_of(tokenizer_json()),
    "BertTokenizer ignores stored stages": folder_of(UNUSUAL, do_lower_case=False, tokenize_chinese_chars=False),
    "BertTokenizer ignores stored limits": folder_of(tokenizer_json(**STORED)),
    **{
        name: folder_of(UNUSUAL, tokenizer_class=name + "TokenizerFast")
        for name in ("Bert", "DistilBert", "Electra", "MobileBert", "SqueezeBert")
    },
    **{
        name: folder_of(UNUSUAL, {"config.json": {"model_type": name}})
        for name in ("convbert", "distilbert", "electra", "ernie", "megatron-bert", "nomic_bert", "squeezebert")
    },
    "generic class obeys stored stages": folder_of(UNUSUAL, **GENERIC, do_lower_case=True, mask_token="[MASK]"),
    "generic class ignores stored limits": folder_of(tokenizer_json(**STORED), tokenizer_class="TokenizersBackend"),
    "generic class in config.json": folder_of(UNUSUAL, {"config.json": {"model_type": "bert", **GENERIC}}),
    "no class and no model type": folder_of(UNUSUAL, {"config.json": {}}),
    "no normalizer or template": folder_of(tokenizer_json(normalizer=None, post_processor=None), **GENERIC),
    "no cleaning": folder_of(tokenizer_json(normalizer=UNCLEAN), **GENERIC),
    "decoder hides the other files": folder_of(
        UNUSUAL,
        {"special_tokens_map.json": {"cls_token": "<s>"}, "added_tokens.json": {"<z>": 70}},
        added_tokens_decoder={"60": added("<x>", single_word=True), "50": {"content": "Ba"}},
    ),
    "decoder changes a generic flag": folder_of(
        UNUSUAL, **GENERIC, added_tokens_decoder={"9": added("<x>", lstrip=True)}
    ),
    "added_tokens.json": folder_of(
        files={"added_tokens.json": {"<y>": 71, "<x>": 70, "[MASK]": 4, "[SEP]": 3, "<z>": 72}},
        sep_token="[SEP]",
        additional_special_tokens=["<z>"],
    ),
    "tokenizer.json wins an id": folder_of(UNUSUAL, {"added_tokens.json": {"<z>": 80, "ba": 85}}),
    "special_tokens_map.json wins": folder_of(
        files={
            "special_tokens_map.json": {
                "cls_token": "<s>",
                "mask_token": {"content": "<x>", "normalized": True},
                "additional_special_tokens": ["<y>"],
            }
        },
        cls_token="[CLS]",
        sep_token="</s>",
    ),
    "the config's extra tokens win": folder_of(
        files={"special_tokens_map.json": {"additional_special_tokens": ["<y>"]}}, additional_special_tokens=["<z>"]
    ),
    "extra tokens merge": folder_of(
        files={"special_tokens_map.json": {"extra_special_tokens": ["<y>", "<z>"]}}, extra_special_tokens=["<z>"]
    ),
    "an empty object hides the older list": folder_of(extra_special_tokens={}, additional_special_tokens=["<z>"]),
    "a model's own roles": folder_of(extra_special_tokens={"a_token": "<z>"}, image_token="<y>", bos_token="<x>"),
    "typed token, and no mask": folder_of(
        sep_token={"__type": "AddedToken", "content": "<x>", "single_word": True}, mask_token=None
    ),
}


def sequence(key, *steps):
    return {"type": "Sequence", key: steps}


def of_type(model_type, tokenizer, **config):
    return folder_of(tokenizer, {"config.json": {"model_type": model_type}}, **config)


def byte_level(**flags):
    return {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, **flags}


MERGES = [merge.split() for merge in ("a b", "Ġ Ġ", "Ġ a", "b a", "a a", "ab a", "Ã ©", "Ġ Ċ", "Ġa a", "' s")]
QWEN2_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2_SPLIT = {"type": "Split", "pattern": {"Regex": QWEN2_PATTERN}, "behavior": "Isolated", "invert": False}
ROBERTA_PROCESSING = byte_level(type="RobertaProcessing", add_prefix_space=True, cls=["<s>", 0], sep=["</s>", 1])
FLAGGED = [
    added("<x>", 500, lstrip=True),
    added("<y>", 501, rstrip=True, normalized=True),
    added("   ", 502, normalized=True),
]


def bpe_json(model=None, **stages):
    """No merge makes `bb` or `Ġab`."""
    tokens = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, MERGES), "bb", "Ġab"]
    vocabulary = {token: id for id, token in enumerate(tokens)}
    return {
        "added_tokens": FLAGGED,
        "pre_tokenizer": byte_level(),
        "model": {"type": "BPE", "vocab": vocabulary, "merges": MERGES, **(model or {})},
        "decoder": byte_level(),
        **stages,
    }


METASPACE = {"type": "Metaspace", "replacement": "▁"}
COLLAPSE = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}


def unigram_json(**stages):
    """It has ties, a repeat, and a token whose first character is none."""
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *"▁abA東", "▁a", "aa", "aaa", "ab", "é.", "a", "B .", "▁_▁"]
    vocabulary = [[piece, -1.0 - id % 3] for id, piece in enumerate(pieces)]
    model = {"type": "Unigram", "unk_id": 1, "vocab": vocabulary}
    return {"added_tokens": FLAGGED, "pre_tokenizer": METASPACE, "model": model, "decoder": METASPACE, **stages}


def older_bpe(heading, line_end):
    merges = heading + "".join(" ".join(merge) + line_end for merge in MERGES)
    return {"vocab.txt": None, "vocab.json": bpe_json()["model"]["vocab"], "merges.txt": merges}


LOWERCASE = {"type": "Lowercase"}
CASED = tokenizer_json()["normalizer"]
TYPED = {"model_input_names": ["input_ids", "token_type_ids"]}
FOLDERS |= {
    "generic class with types": folder_of(UNUSUAL, **GENERIC, **TYPED),
    "BertTokenizer without types": folder_of(model_input_names=["input_ids"]),
    "tidy spaces": folder_of(files={"added_tokens.json": {"A . b do not ' a": 90}}, clean_up_tokenization_spaces=True),
    "MPNet from vocab.txt": of_type("mpnet", None, **TYPED),
    "RoBERTa ignores stored stages": of_type("roberta", bpe_json({"ignore_merges": True}, normalizer=COLLAPSE)),
    "RoBERTa with a prefix": of_type("roberta", bpe_json(), add_prefix_space=True),
    "RoBERTa untrimmed": of_type("roberta", bpe_json(), trim_offsets=False),
    "merges as strings": of_type("roberta", bpe_json({"merges": list(map(" ".join, MERGES))})),
    "RoBERTa from vocab.json": of_type("roberta", None) | older_bpe("#version: 0.2\n", "\n"),
    "merges.txt with CRLF and no heading": of_type("roberta", None, add_prefix_space=True) | older_bpe("", "\r\n"),
    "Lowercase": folder_of(tokenizer_json(normalizer=LOWERCASE), **GENERIC),
    "Lowercase before BertNormalizer": folder_of(
        tokenizer_json(normalizer=sequence("normalizers", LOWERCASE, CASED)), **GENERIC
    ),
    "Lowercase after BertNormalizer": folder_of(
        tokenizer_json(normalizer=sequence("normalizers", CASED, LOWERCASE)), **GENERIC
    ),
    "ignore_merges": of_type("modernbert", bpe_json({"ignore_merges": True}), **TYPED),
    "modernbert overrules the class": of_type("modernbert", bpe_json(), tokenizer_class="RobertaTokenizer"),
    "stored RoBERTa stages": of_type(
        "modernbert",
        bpe_json(pre_tokenizer=byte_level(add_prefix_space=True), post_processor=ROBERTA_PROCESSING),
        **TYPED,
    ),
    "stored Qwen2 stages": of_type(
        "qwen3",
        bpe_json(
            normalizer={"type": "NFC"},
            pre_tokenizer=sequence("pretokenizers", QWEN2_SPLIT, byte_level(use_regex=False)),
            post_processor=sequence("processors", byte_level(), template("A", "one")),
        ),
        **GENERIC,
    ),
    "Qwen2 with a prefix": of_type("qwen3", bpe_json(post_processor=byte_level()), add_prefix_space=True),
    "Qwen2 clears special tokens' flags": of_type("qwen3", bpe_json(), eos_token="<x>", extra_special_tokens=["<y>"]),
    "XLM-R ignores stored stages": of_type("xlm-roberta", unigram_json(normalizer=COLLAPSE), bos_token="<z>"),
    "XLM-R with no prefix": of_type("xlm-roberta", unigram_json(), add_prefix_space=False),
    "CamemBERT": of_type("camembert", unigram_json()),
    "CamemBERT with its own extras": of_type(
        "camembert", unigram_json(), additional_special_tokens=["<z>"], unk_token="b"
    ),
    "T5 adds its sentinels": of_type("t5", unigram_json()),
    "T5 with few sentinels": of_type("t5", unigram_json(), extra_ids=8, clean_up_tokenization_spaces=True),
    "T5 with its own extras": of_type("t5", unigram_json(), additional_special_tokens=["<z>"]),
    "Metaspace alone": of_type("xlm-roberta-xl", unigram_json(), tokenizer_class="XLMRobertaTokenizer"),
    "Metaspace after collapsing": of_type(
        "xlm-roberta-xl", unigram_json(added_tokens=FLAGGED[:2], normalizer=COLLAPSE)
    ),
    "Metaspace with no prefix": of_type(
        "xlm-roberta-xl", unigram_json(pre_tokenizer={**METASPACE, "prepend_scheme": "never"})
    ),
}
