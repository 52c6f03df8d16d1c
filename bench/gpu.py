"""bert_dist on one GPU, beside tuned PyTorch and sentence-transformers in fp16. Prints Markdown tables.

  encoder  fixed shapes, passages and sentences against tuned PyTorch and the card's ceiling
  files    file to file against sentence-transformers and our own encoder or the disk; launch to first result
  paths    the plain path, and each other path forced, against what qualification chooses

It needs no network: models are seeded, and text is made up unless you give files. One piece on one model is sized
to end within nine minutes on an H100. TMPDIR is the disk that is timed, and needs 5 GB. It exits with 1 if a run
failed; a missed target is only reported.
"""

import argparse
import json
import math
import os
import random
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers
from common import PROGRAM, Timing, run_bench, scratch_folder, time_job
from peers import default_encoding, read_texts
from seeded import SIZES, make_up_texts, write_model
from sentence_transformers import SentenceTransformer
from tables import best_of, print_header, print_row
from tuned import attentions, ceiling_rate, memory_rate, product_rate, tuned_rate

ALONE = [
    "tuned-algorithms",
    "graphs",
    "dependent-launch",
    "double-buffers",
    "hopper-gemm",
    "deferred-norms",
    "copy-streams",
]
# Values of BERT_DIST_PATHS.
PATHS = {"default": "", "plain": "none", **{path: f"none,{path}" for path in ALONE}, "all": "all"}

# For auto, and for fp8.
OVER_TUNED = {"latency": (1.5, None), "fixed": (1.2, 2), "passages": (1.3, 2), "sentences": (1.6, 2.5)}
OVER_SENTENCE_TRANSFORMERS = (7, 11)
LEAST_COSINE = (0.9999, 0.995)
OF_ENCODER, LAUNCH_SECONDS = 0.9, 2
BENCH_DEADLINE, JOB_DEADLINE = 120, 180  # in seconds, for a kernel that hangs; qualification comes within them


@dataclass
class Scale:
    peer_device: str = "cuda"
    latency_shape: str = "1x128"
    fixed_shapes: Sequence[str] = ("256x128", "64x512")
    batch_tokens: int = 32768
    bench_seconds: float = 1
    sample_rows: int = 16000  # of sentences, and a quarter as many passages
    file_rows: int = 1_000_000
    job_seconds: float = 8  # cuts the files short
    disk_bytes: int = 1 << 30
    base_job_seconds: float = math.inf


QUICK = Scale(bench_seconds=0.5, sample_rows=8000, job_seconds=4, disk_bytes=1 << 28, base_job_seconds=4)
REHEARSAL = Scale("cpu", "1x8", ("2x16",), 32, 0.01, 8, 8, 0.01, 1 << 20)


class Setting(NamedTuple):
    dtype: str
    path: str

    def pick(self, targets: tuple[float, float | None]) -> float | None:
        return targets[self.dtype == "fp8"]

    def prefix(self, deadline: int) -> list[object]:
        return ["timeout", "--foreground", "--kill-after=5", deadline, "env", f"BERT_DIST_PATHS={PATHS[self.path]}"]


@dataclass
class Work:
    title: str
    kind: str  # a key of OVER_TUNED
    shape: str
    lengths: list[int]  # of one batch


@dataclass
class Failures:
    """What fails on this card should not hide the other figures, nor use up their time."""

    count: int = 0
    hung: set[Setting] = field(default_factory=set)

    def note(self, what: str, error: Exception) -> None:
        self.count += 1
        print(f"{what}: {error}", file=sys.stderr)

    @contextmanager
    def in_row(self, *cells: object) -> Iterator[None]:
        try:
            yield
        except (subprocess.CalledProcessError, RuntimeError, OSError) as error:
            self.note(", ".join(map(str, cells)), error)
            print_row(*cells, "FAILED")

    @contextmanager
    def running(self, setting: Setting) -> Iterator[None]:
        if setting in self.hung:
            raise RuntimeError("not run, since it has hung before")
        try:
            yield
        except subprocess.CalledProcessError as error:
            if error.returncode in (124, 137):  # from `timeout`
                self.hung.add(setting)
            raise

    def or_nan(self, what: str, measure: Callable[[], float]) -> float:
        """For PyTorch's figures. Its errors have many types."""
        try:
            return measure()
        except Exception as error:
            self.note(what, error)
            return math.nan


failures = Failures()


class Model:
    """One seeded model, as each side runs it. Whatever is measured is kept for the other pieces."""

    def __init__(self, name: str, corpora: dict[str, list[str]], scale: Scale, folder: Path) -> None:
        self.name, self.corpora, self.scale, self.folder = name, corpora, scale, folder
        self.is_base = name in ("base", "tiny")  # Some targets are for base alone.
        write_model(folder / name, SIZES[name], [text for texts in corpora.values() for text in texts])
        self.peer = SentenceTransformer(str(folder / name), device=scale.peer_device).half()
        self.works = [self.fixed_work(scale.latency_shape, "latency")]
        self.works += [self.fixed_work(shape, "fixed") for shape in scale.fixed_shapes]
        self.tokens = dict[str, int]()
        for kind, texts in corpora.items():
            ids = self.peer.tokenizer(texts, truncation=True, max_length=self.peer.max_seq_length)["input_ids"]
            self.tokens[kind] = sum(map(len, ids))
            rows = max(scale.batch_tokens * len(texts) // self.tokens[kind], 1)
            self.works.append(Work(kind, kind, f"{rows}x{self.peer.max_seq_length}", [*map(len, ids[:rows])]))
        self.encoder_rates = cache(self.time_encoder)
        self.peer_encoding = cache(lambda kind: default_encoding(self.peer, corpora[kind]))

    @staticmethod
    def fixed_work(shape: str, kind: str) -> Work:
        rows, length = map(int, shape.split("x"))
        return Work(f"{rows}×{length}", kind, shape, [length] * rows)

    def options(self, setting: Setting) -> list[object]:
        return ["--model", self.folder / self.name, "--device", "cuda", "--dtype", setting.dtype]

    def write_rows(self, kind: str, copies: int) -> Path:
        lines = "".join(json.dumps({"text": text}) + "\n" for text in self.corpora[kind])
        with (self.folder / "in.jsonl").open("w") as file:
            file.writelines([lines] * copies)
            os.fsync(file.fileno())
        return self.folder / "in.jsonl"

    def time_encoder(self, setting: Setting, corpus: str | None) -> list[float]:
        works = [work for work in self.works if work.kind == corpus or not (corpus or work.kind in self.corpora)]
        options = ["--shapes", ",".join(work.shape for work in works), "--seconds", self.scale.bench_seconds]
        options += ["--input", self.write_rows(corpus, 1)] if corpus else []
        with failures.running(setting):
            results = run_bench([*self.options(setting), *options], setting.prefix(BENCH_DEADLINE))["results"]
        return [result["tokens_per_second"] for result in results]

    def encoder_rate(self, setting: Setting, work: Work) -> float:
        """Tokens per second, from ids to vectors in host memory, one batch at a time."""
        if work.kind in self.corpora:
            return self.encoder_rates(setting, work.kind)[0]
        return self.encoder_rates(setting, None)[self.works.index(work)]

    def embed(self, setting: Setting, *source: object) -> Timing:
        (self.folder / "out.npy").unlink(missing_ok=True)
        job = ["embed", *self.options(setting), "--normalize", *source, "--output", self.folder / "out.npy"]
        with failures.running(setting):
            return time_job(job, prefix=setting.prefix(JOB_DEADLINE))

    def file_rate(self, setting: Setting, work: Work, most_seconds: float) -> float:
        """Tokens per second, from the first row read to the synced output."""
        rows, seconds = len(self.corpora[work.kind]), self.tokens[work.kind] / self.encoder_rate(setting, work)
        copies = math.ceil(min(self.scale.file_rows / rows, most_seconds / seconds))
        timing = self.embed(setting, "--input", self.write_rows(work.kind, copies))
        return float(timing.stats["tokens"] / timing.seconds)

    def cosine(self, kind: str) -> float:
        """Of the last job's first vectors with the peer's."""
        wanted = np.asarray(self.peer_encoding(kind)[1], np.float64)
        got = np.load(self.folder / "out.npy", mmap_mode="r")[: len(wanted)]
        return float(np.mean((got * wanted).sum(axis=1) / np.linalg.norm(wanted, axis=1)))

    def disk_rate(self, kind: str) -> float:
        """Tokens per second, if only the vectors had to be written and synced."""
        block = os.urandom(1 << 20)

        def write() -> None:
            with (self.folder / "probe").open("wb") as file:
                file.writelines([block] * (self.scale.disk_bytes // len(block)))
                os.fsync(file.fileno())

        rows = self.scale.disk_bytes / (4 * SIZES[self.name].hidden) / best_of(1, write)
        (self.folder / "probe").unlink()
        return rows * self.tokens[kind] / len(self.corpora[kind])


def verdict(figure: float, target: float | None, form: str) -> list[str]:
    """The figure, its target, and whether that is met."""
    if target is None or math.isnan(figure):
        return [form.format(figure), "", ""]
    return [form.format(figure), form.format(target), "met" if figure >= target else "MISSED"]


def millions(rate: float) -> str:
    return f"{rate / 1e6:.3g}"


def encoder_piece(model: Model, settings: list[Setting]) -> None:
    print_header(
        model.name, "dtype", "Path", "M tokens/s", "Tuned PyTorch", "Of the ceiling", "Ratio", "Target", "Verdict"
    )
    bert = model.peer[0].auto_model
    for work in model.works:
        forms = attentions(work.lengths, model.scale.peer_device).items()
        rates = [
            failures.or_nan(f"{work.title}, {name} attention", partial(tuned_rate, bert, sum(work.lengths), attend))
            for name, attend in forms
        ]
        theirs = float(np.fmax.reduce(rates))  # which passes over NaN
        for setting in settings:
            with failures.in_row(work.title, *setting):
                ours = model.encoder_rate(setting, work)
                share = ours / failures.or_nan("the ceiling", partial(ceiling_rate, bert, setting.dtype == "fp8"))
                target = setting.pick(OVER_TUNED[work.kind])
                judged = verdict(ours / theirs, target, "{:.2f}×")
                print_row(work.title, *setting, millions(ours), millions(theirs), f"{share:.0%}", *judged)


def file_rows(model: Model, work: Work, setting: Setting, disk: float) -> Iterator[Sequence[object]]:
    ours = model.file_rate(setting, work, model.scale.base_job_seconds if model.is_base else model.scale.job_seconds)
    theirs = model.tokens[work.kind] / model.peer_encoding(work.kind)[0]
    encoder = model.encoder_rate(setting, work)
    target = setting.pick(OVER_SENTENCE_TRANSFORMERS) if model.is_base else None
    yield "sentence-transformers", millions(ours), millions(theirs), *verdict(ours / theirs, target, "{:.1f}×")
    limit, name = min((encoder, "our encoder"), (disk, "the disk"))
    yield name, millions(ours), millions(limit), *verdict(ours / limit, OF_ENCODER, "{:.0%}")
    yield "its vectors, by mean cosine", "", "", *verdict(model.cosine(work.kind), setting.pick(LEAST_COSINE), "{:.5f}")


def files_piece(model: Model, settings: list[Setting]) -> None:
    print_header(model.name, "dtype", "Path", "Against", "M tokens/s", "Theirs", "Figure", "Target", "Verdict")
    for setting in settings:
        with failures.in_row("launch to first result", *setting):
            seconds = min(model.embed(setting, "--text", "a").wall_seconds for _ in range(2))
            judged = [f"{LAUNCH_SECONDS} s", "met" if seconds < LAUNCH_SECONDS else "MISSED"]
            judged = judged if model.is_base else ["", ""]
            print_row("launch to first result", *setting, "", "", "", f"{seconds:.2f} s", *judged)
    for work in model.works[-len(model.corpora) :]:
        disk = model.disk_rate(work.kind)
        for setting in settings:
            with failures.in_row(f"{work.title}, file to file", *setting):
                for cells in file_rows(model, work, setting, disk):
                    print_row(f"{work.title}, file to file", *setting, *cells)


def paths_piece(model: Model, settings: list[Setting]) -> None:
    sentences = model.works[-1]
    titles = [*(work.title for work in model.works), "sentences, file to file", "Mean cosine"]
    print_header(f"{model.name} in {settings[0].dtype}, M tokens/s", *titles)
    default = [math.nan] * (len(model.works) + 1)
    for path in PATHS:
        with failures.in_row(path):
            setting = Setting(settings[0].dtype, path)
            rates = [model.encoder_rate(setting, work) for work in model.works]
            rates.append(model.file_rate(setting, sentences, model.scale.job_seconds))
            default = rates if path == "default" else default
            cells = [f"{millions(rate)} ({rate / usual:.2f}×)" for rate, usual in zip(rates, default, strict=True)]
            print_row(path, *cells, f"{model.cosine(sentences.kind):.5f}")


PIECES: dict[str, Callable[[Model, list[Setting]], None]] = {
    "encoder": encoder_piece,
    "files": files_piece,
    "paths": paths_piece,
}


def read_corpus(path: Path | None, rows: int, mean_tokens: int) -> list[str]:
    """In a seeded order, so that the first rows are a fair batch."""
    texts = read_texts(path, rows) if path else make_up_texts(rows, mean_tokens)
    return random.Random(0).sample(texts, rows)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pieces", nargs="+", choices=[*PIECES], default=[*PIECES])
    parser.add_argument("--models", nargs="+", choices=[*SIZES], help="by default mini, base and large")
    parser.add_argument("--dtypes", nargs="+", default=["auto", "fp8"], help="`paths` takes the first")
    parser.add_argument("--paths", nargs="+", choices=[*PATHS], default=["default"], help="for the targets")
    parser.add_argument("--passages", type=Path, help='JSON lines with a "text" key, or CSV')
    parser.add_argument("--sentences", type=Path, help="likewise")
    parser.add_argument("--quick", action="store_true", help="shorter runs, and files of four seconds' work")
    parser.add_argument("--emulator", action="store_true", help="rehearses at tiny sizes, with the peers on the CPU")
    options = parser.parse_args()
    if not options.emulator and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; --emulator rehearses without one")
    return options


def is_offered(dtype: str) -> bool:
    """The command knows, and refuses with status 2: fp8 depends on the card and on cuBLAS."""
    job = [str(PROGRAM), "embed", "--model", "random:tiny", "--text", "a", "--device", "cuda", "--dtype", dtype]
    result = subprocess.run(job, capture_output=True, text=True, timeout=JOB_DEADLINE)
    if result.returncode == 2:
        print(f"{dtype} is left out. {result.stderr.strip()}")
    return result.returncode != 2


def main(options: argparse.Namespace) -> None:
    scale = QUICK if options.quick else Scale()
    if options.emulator:
        scale = REHEARSAL
        torch.set_num_threads(1)  # At these sizes, threads only wait for each other.
        emulator = str(PROGRAM.with_name("libbert_dist_cuda_emulated.so"))
        os.environ |= {"BERT_DIST_CUDA_MODULE": emulator, "CUDA_VISIBLE_DEVICES": "0"}
        os.environ.setdefault("BD_EMULATED_GPUS", "90")
    card = "A rehearsal, whose figures mean nothing" if options.emulator else torch.cuda.get_device_name()
    products = failures.or_nan("the rate of products", partial(product_rate, scale.peer_device, False))
    memory = failures.or_nan("the rate of memory", partial(memory_rate, scale.peer_device))
    print(f"{card}: {products / 1e12:.0f} TFLOP/s in fp16, {memory / 1e12:.2f} TB/s, PyTorch {torch.__version__}.")
    corpora = {
        "passages": read_corpus(options.passages, scale.sample_rows // 4, 162),
        "sentences": read_corpus(options.sentences, scale.sample_rows, 16),
    }
    settings = [Setting(dtype, path) for dtype in filter(is_offered, options.dtypes) for path in options.paths]
    if not settings:
        sys.exit("this card takes none of those dtypes")
    for name in options.models or (["tiny"] if options.emulator else ["mini", "base", "large"]):
        with scratch_folder() as folder:
            model = Model(name, corpora, scale, folder)
            for piece in options.pieces:
                print()
                PIECES[piece](model, settings)


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    main(parse_options())
    sys.exit(f"{failures.count} runs failed" if failures.count else None)
