"""Small seeded models of every family, written by transformers."""

import string

import torch
import transformers as hf
from tokenizers.pre_tokenizers import ByteLevel

LONGEST = 400
LETTERS = [*string.ascii_lowercase, *".,?é"]
PIECES = [*LETTERS, *(f"##{letter}" for letter in LETTERS)]
SCORED = [(piece, -1.0) for piece in ("▁", "▁the", "in", *LETTERS)]
BYTES = [*sorted(ByteLevel.alphabet()), "Ġt", "he", "Ġthe"]
MERGES = [("Ġ", "t"), ("h", "e"), ("Ġt", "he")]
ROBERTA_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def numbered(*tokens):
    return {token: i for i, token in enumerate(tokens)}


def word_pieces(kind=hf.BertTokenizer):
    return kind(numbered("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *PIECES))


def byte_pairs(specials=ROBERTA_SPECIALS):
    return hf.RobertaTokenizer(numbered(*specials, *BYTES), MERGES)


def unigrams():
    return hf.XLMRobertaTokenizer([*((token, 0.0) for token in ROBERTA_SPECIALS), *SCORED])


def mpnet_pieces():
    return hf.MPNetTokenizer(numbered("<s>", "<pad>", "</s>", "[UNK]", "<mask>", *PIECES))


def t5_unigrams():
    return hf.T5Tokenizer([("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *SCORED], extra_ids=0)


def qwen_pairs():
    return hf.Qwen2Tokenizer(numbered(*BYTES, "<|endoftext|>"), MERGES)


# Four heads, so that three ranks get unequal shares.
SHAPE = {"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 4}
BERT = SHAPE | {"intermediate_size": 112, "max_position_embeddings": LONGEST + 2}
ROBERTA = BERT | {"type_vocab_size": 1}
T5 = {"num_layers": 2, "d_model": 64, "num_heads": 4, "d_kv": 8, "d_ff": 112}
T5_GATED = T5 | {"feed_forward_proj": "gated-gelu", "relative_attention_num_buckets": 12}
MODERN = BERT | {"num_hidden_layers": 4, "local_attention": 24, "cls_token_id": 0, "sep_token_id": 2}
MODERN_BIASES = {f"{part}_bias": True for part in ("attention", "mlp", "norm", "classifier")}
QWEN = BERT | {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 32}

FAMILIES = {
    "bert": ("bert", word_pieces, BERT),
    "roberta": ("roberta", byte_pairs, ROBERTA),
    "xlm-roberta": ("xlm-roberta", unigrams, ROBERTA),
    "distilbert": (
        "distilbert",
        lambda: word_pieces(hf.DistilBertTokenizer),
        {"n_layers": 2, "dim": 64, "n_heads": 4, "hidden_dim": 112},
    ),
    "mpnet": ("mpnet", mpnet_pieces, BERT),
    "megatron-bert": ("megatron-bert", word_pieces, BERT),
    "xlm-roberta-xl": ("xlm-roberta-xl", unigrams, ROBERTA),
    "modernbert": ("modernbert", byte_pairs, MODERN | {"decoder_bias": False}),
    "modernbert-biased": ("modernbert", byte_pairs, MODERN | MODERN_BIASES | {"classifier_pooling": "mean"}),
    "electra": ("electra", word_pieces, BERT | {"embedding_size": 24, "hidden_act": "relu"}),
    "electra-wide": ("electra", word_pieces, BERT | {"embedding_size": 64}),
    "t5": ("t5", t5_unigrams, T5),
    "t5-gated": ("t5", t5_unigrams, T5_GATED | {"relative_attention_max_distance": 40}),
    "qwen3": ("qwen3", qwen_pairs, QWEN),
    "qwen3-biased": ("qwen3", qwen_pairs, QWEN | {"attention_bias": True, "num_key_value_heads": 8}),
}
WITHOUT_HEADS = ["t5", "t5-gated", "qwen3", "qwen3-biased"]

HEADS = {
    "embed": (hf.AutoModel, None),
    "sparse": (hf.AutoModelForMaskedLM, None),
    "fill-mask": (hf.AutoModelForMaskedLM, None),
    "classify": (hf.AutoModelForSequenceClassification, ["bad", "fair", 'so "good"']),
    "rerank": (hf.AutoModelForSequenceClassification, ["LABEL_0"]),
    "tag": (hf.AutoModelForTokenClassification, ["O", "B-PER", "I-PER", "B-WORK-OF-ART", "I-WORK-OF-ART", "DATE"]),
    "answer": (hf.AutoModelForQuestionAnswering, None),
}


@torch.no_grad()
def unsettle(model):
    """Fresh models have zero biases and equal norms, which would hide a bias added once for each rank."""
    for name, weight in model.named_parameters():
        if name.endswith(".bias"):
            weight.normal_(0, 0.2)
        elif weight.ndim == 1:
            weight.uniform_(0.5, 1.5)
        else:
            weight.normal_(0, 1 if "relative_attention_bias" in name else 0.1)


def save_model(folder, family, task="embed", tokenizer=None, limit=LONGEST, **changes):
    model_type, usual_tokenizer, settings = FAMILIES[family]
    kind, labels = HEADS[task]
    tokenizer = tokenizer or usual_tokenizer()
    if limit:
        tokenizer.model_max_length = limit
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("pad", "bos", "eos")}
    settings = (
        settings
        | ids
        | {"vocab_size": len(tokenizer)}
        | ({"id2label": dict(enumerate(labels))} if labels else {})
        | changes
    )
    config = hf.AutoConfig.for_model(model_type, **settings)
    torch.manual_seed(0)
    model = hf.T5EncoderModel(config) if model_type == "t5" else kind.from_config(config)
    unsettle(model)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model.eval()
