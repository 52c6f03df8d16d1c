"""Which products can run in fp8 with no calibration set? Rounds their operands through e4m3 in the reference model.

Weights get one scale for each output channel. Activations get one for each token, or for each 128 values of a token,
so that no scale spans rows. Sums stay in fp32, which flatters a GPU a little.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import torch
from scipy.stats import spearmanr
from sentence_transformers import SentenceTransformer

E4M3_LARGEST = 448
PRODUCTS = {
    "qkv": ".attention.self.",
    "out": ".attention.output.dense",
    "up": ".intermediate.dense",
    "down": ".output.dense",
}


def through_e4m3(values: torch.Tensor, block: int | None = None) -> torch.Tensor:
    groups = values.unflatten(-1, (-1, block or values.shape[-1]))
    scales = groups.abs().amax(-1, keepdim=True).clamp_min(1e-30) / E4M3_LARGEST
    return ((groups / scales).to(torch.float8_e4m3fn).float() * scales).flatten(-2)


def load(model: str, products: list[str], block: int | None) -> SentenceTransformer:
    encoder = SentenceTransformer(model, device="cpu")
    for name, layer in encoder.named_modules():
        kind = next((kind for kind, mark in PRODUCTS.items() if mark in name), None)
        if kind in products and isinstance(layer, torch.nn.Linear):
            layer.weight.data = through_e4m3(layer.weight.data)
            layer.register_forward_pre_hook(lambda _, inputs: through_e4m3(inputs[0], block))
    return encoder


def study(model: str, pairs: list[list[str]]) -> None:
    texts, gold = [text for pair in pairs for text in pair[:2]], [float(pair[2]) for pair in pairs]

    def measure(products: list[str], block: int | None) -> tuple[np.ndarray, float]:
        vectors = load(model, products, block).encode(texts, normalize_embeddings=True)
        return vectors, spearmanr((vectors[::2] * vectors[1::2]).sum(axis=1), gold).statistic

    exact, exact_spearman = measure([], None)
    for products, block in [([*PRODUCTS], None), ([*PRODUCTS], 128), (["qkv", "out", "up"], None)]:
        vectors, spearman = measure(products, block)
        cosines = (vectors * exact).sum(axis=1)
        print(
            f"| {model.split('/')[-1]} | {', '.join(products)} | {block or 'a token'} | {cosines.mean():.4f} "
            f"| {cosines.min():.4f} | {spearman - exact_spearman:+.4f} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stsb", type=Path, help="CSV of two sentences and a score")
    parser.add_argument("models", nargs="+", help="of the BERT family")
    parser.add_argument("--every", type=int, default=1, help="take every Nth pair")
    options = parser.parse_args()
    with options.stsb.open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))[:: options.every]
    for name in options.models:
        study(name, rows)
