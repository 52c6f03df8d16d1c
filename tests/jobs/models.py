"""A one-layer model folder that takes no PyTorch to write, and next to no time to run."""

import string

from checkpoint.support import CONFIG, dense, modules, safetensors, values, write


def write_model(folder, seed=0, letters=string.ascii_lowercase, width=None, labels=None, **config):
    """With `width`, a Dense module gives vectors of that many values. With `labels`, it classifies."""
    hidden, inner, layer = CONFIG["hidden_size"], CONFIG["intermediate_size"], "encoder.layer.0"
    matrices = {
        f"{layer}.attention.{name}": (hidden, hidden)
        for name in ("self.query", "self.key", "self.value", "output.dense")
    }
    matrices |= {f"{layer}.intermediate.dense": (inner, hidden), f"{layer}.output.dense": (hidden, inner)}
    if labels:
        matrices |= {"pooler.dense": (hidden, hidden), "classifier": (labels, hidden)}
        config |= {"architectures": ["BertForSequenceClassification"], "id2label": {i: str(i) for i in range(labels)}}
    matrices |= {
        f"{name}.LayerNorm": (hidden,) for name in ("embeddings", f"{layer}.attention.output", f"{layer}.output")
    }
    shapes = {f"{name}.weight": shape for name, shape in matrices.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in matrices.items()}
    for name, rows in [("word", 80), ("position", CONFIG["max_position_embeddings"]), ("token_type", 2)]:
        shapes[f"embeddings.{name}_embeddings.weight"] = (rows, hidden)
    characters = letters + string.digits
    files = {
        "config.json": CONFIG | {"vocab_size": 80} | config,
        "vocab.txt": "\n".join(
            ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters, *(f"##{c}" for c in characters)]
        ),
        "model.safetensors": safetensors(
            {name: values(*shape, seed=[seed, i]) for i, (name, shape) in enumerate(shapes.items())}
        ),
    }
    if width:
        files |= modules(("Transformer", ""), ("Pooling", "pool"), ("Dense", "wide")) | dense("wide", hidden, width)
        files["pool/config.json"] = {"pooling_mode": "mean"}
    return write(folder, files)
