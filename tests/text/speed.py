"""python -m text.speed FOLDER ROWS.jsonl, with tests/ on PYTHONPATH: our speed and the reference's, on one thread."""

import json
import os
import sys
import timeit
from pathlib import Path

from text.support import call_driver
from tokenizers import Tokenizer

LIMIT = 512


def time_reference(folder, texts):
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    start = timeit.default_timer()
    reference = Tokenizer.from_file(f"{folder}/tokenizer.json")
    open_seconds = timeit.default_timer() - start
    reference.no_padding()
    reference.enable_truncation(LIMIT)
    seconds = min(timeit.repeat(lambda: reference.encode_batch_fast(texts), repeat=3, number=1))
    return {"open_seconds": open_seconds, "seconds": seconds, "tokens": sum(map(len, reference.encode_batch(texts)))}


def main(folder, rows):
    texts = [json.loads(line)["text"] for line in Path(rows).read_bytes().splitlines()]
    runs = {"ours": json.loads(call_driver(folder, texts, LIMIT, "time")), "reference": time_reference(folder, texts)}
    for name, run in runs.items():
        print(
            f"{name:9} opens in {run['open_seconds'] * 1e3:.1f} ms; {run['tokens']} tokens in "
            f"{run['seconds'] * 1e3:.2f} ms, {run['tokens'] / run['seconds'] / 1e6:.2f} million a second"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
