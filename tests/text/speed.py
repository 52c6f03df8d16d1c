"""python -m text.speed FOLDER ROWS.jsonl [spans], with tests/ on PYTHONPATH: ours and the reference, on one thread."""

import functools
import json
import os
import sys
import timeit
from pathlib import Path

from text.support import call_driver
from tokenizers import Tokenizer

LIMIT = 512


def time_reference(folder, texts, spans):
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    start = timeit.default_timer()
    reference = Tokenizer.from_file(f"{folder}/tokenizer.json")
    open_seconds = timeit.default_timer() - start
    reference.no_padding()
    reference.enable_truncation(LIMIT)
    encode = reference.encode_batch_fast
    if spans:
        reference.no_truncation()
        encode = functools.partial(reference.encode_batch, add_special_tokens=False)
    seconds = min(timeit.repeat(lambda: encode(texts), repeat=3, number=1))
    return {"open_seconds": open_seconds, "seconds": seconds, "tokens": sum(map(len, encode(texts)))}


def main(folder, rows, *modes):
    texts = [json.loads(line)["text"] for line in Path(rows).read_bytes().splitlines()]
    ours = json.loads(call_driver(folder, texts, LIMIT, "time", *modes))
    runs = {"ours": ours, "reference": time_reference(folder, texts, "spans" in modes)}
    for name, run in runs.items():
        print(
            f"{name:9} opens in {run['open_seconds'] * 1e3:.1f} ms; {run['tokens']} tokens in "
            f"{run['seconds'] * 1e3:.2f} ms, {run['tokens'] / run['seconds'] / 1e6:.2f} million a second"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
