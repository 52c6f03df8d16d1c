"""Text to vectors: bert_dist beside sentence-transformers, on the same rows and cores, in one run.

The peer goes from text in memory to vectors in memory, after a warm-up. On a CPU it has its default settings; on a GPU
it runs in fp16, at the best of three batch sizes. bert_dist goes from a file to a synced .npy file, with no warm-up.
"""

import argparse
import csv
import json
import os
import time
from pathlib import Path

import numpy as np
from common import scratch_folder, time_job
from sentence_transformers import SentenceTransformer


def read_texts(path: Path, rows: int | None) -> list[str]:
    """From JSON lines with a "text" key, or the first two columns of a CSV file; `rows` of them, evenly spaced."""
    with path.open(encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            texts = [text for row in csv.reader(file) for text in row[:2]]
        else:
            texts = [json.loads(line)["text"] for line in file]
    return [texts[i * len(texts) // rows] for i in range(rows)] if rows else texts


def time_peer(peer: SentenceTransformer, texts: list[str], device: str) -> tuple[float, np.ndarray]:
    peer.encode(texts if device == "cuda" else texts[:16])
    seconds = []
    for batch_size in (32, 256, 1024) if device == "cuda" else (32,):
        start = time.perf_counter()
        vectors = peer.encode(texts, batch_size=batch_size, normalize_embeddings=True)
        seconds.append(time.perf_counter() - start)
    return min(seconds), vectors.astype(np.float64)


def compare(model: str, path: Path, rows: int | None, device: str, meshes: list[tuple[int, int]]) -> None:
    texts = read_texts(path, rows)
    peer = SentenceTransformer(model, device=device)
    peer_seconds, wanted = time_peer(peer.half() if device == "cuda" else peer, texts, device)
    with scratch_folder() as folder:
        (folder / "in.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        job = ["embed", "--model", model, "--device", device, "--normalize"]
        job += ["--input", str(folder / "in.jsonl"), "--output", str(folder / "out.npy")]
        for ranks, tp in meshes:
            ours = time_job([*job, "--tp", tp], ranks)
            tokens, cosines = ours.stats["tokens"], (np.load(folder / "out.npy") * wanted).sum(axis=1)
            print(
                f"{model} {path.name} ({len(texts)} rows), -np {ranks} --tp {tp}, {ours.stats['dtype']}: "
                f"{tokens / ours.seconds:,.0f} tokens/s against {tokens / peer_seconds:,.0f}, "
                f"{peer_seconds / ours.seconds:.2f}x ({peer_seconds / ours.wall_seconds:.2f}x with launch and load); "
                f"cosine lowest {cosines.min():.6f}, mean {cosines.mean():.6f}",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--rows", type=int, help="how many rows to take from each file; they repeat if need be")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    on_two_cores = options.device == "cpu" and len(os.sched_getaffinity(0)) > 1
    for file in options.files:
        compare(
            options.model, file, options.rows, options.device, [(1, 1), (2, 1), (2, 2)] if on_two_cores else [(1, 1)]
        )
