"""python -m text.speed ROWS.jsonl FOLDER... [--spans], with tests/ on PYTHONPATH: ours and the reference on a core."""

import argparse
import functools
import json
import os
import timeit
from pathlib import Path

from text.support import call_driver
from transformers import AutoTokenizer

LIMIT = 512


def time_reference(folder, texts, spans):
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    start = timeit.default_timer()
    reference = AutoTokenizer.from_pretrained(folder).backend_tokenizer
    open_seconds = timeit.default_timer() - start
    reference.no_padding()
    reference.enable_truncation(LIMIT)
    encode = reference.encode_batch_fast
    if spans:
        reference.no_truncation()
        encode = functools.partial(reference.encode_batch, add_special_tokens=False)
    seconds = min(timeit.repeat(lambda: encode(texts), repeat=3, number=1))
    return {"open_seconds": open_seconds, "seconds": seconds, "tokens": sum(map(len, encode(texts)))}


def compare(folder, texts, spans):
    ours = json.loads(call_driver(folder, texts, LIMIT, "time", "spans" if spans else ""))
    reference = time_reference(folder, texts, spans)
    print(f"{folder}: {reference['seconds'] / ours['seconds']:.1f} times as fast")
    for name, run in {"ours": ours, "reference": reference}.items():
        print(
            f"  {name:9} opens in {run['open_seconds'] * 1e3:.1f} ms; {run['tokens']} tokens in "
            f"{run['seconds'] * 1e3:.2f} ms, {run['tokens'] / run['seconds'] / 1e6:.2f} million a second"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path)
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--spans", action="store_true")
    arguments = parser.parse_args()
    texts = [json.loads(line)["text"] for line in arguments.rows.read_bytes().splitlines()]
    for folder in arguments.folders:
        compare(folder, texts, arguments.spans)


if __name__ == "__main__":
    main()
