"""Prints text/unicode_facts.h, from what the installed `tokenizers` does with every code point."""

import itertools
import textwrap
from collections.abc import Callable, Iterable

import tokenizers
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers

CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code <= 0xDFFF]
LOWEST_CLASS, HIGHEST_CLASS = "\u0334", "\u0345"  # Any other combining character sorts past one of these.
DOTTED_CAPITAL_I = "\u0130"

nfd = normalizers.NFD().normalize_str
lower = normalizers.Lowercase().normalize_str
split = pre_tokenizers.BertPreTokenizer().pre_tokenize_str


def bert_step(name: str) -> Callable[[str], str]:
    steps = {step: step == name for step in ("clean_text", "handle_chinese_chars", "strip_accents", "lowercase")}
    normalize: Callable[[str], str] = normalizers.BertNormalizer(**steps).normalize_str
    return normalize


def combines(character: str) -> bool:
    first = nfd(character)[0]
    return any(nfd(pair) != pair for pair in (first + LOWEST_CLASS, HIGHEST_CLASS + first))


def properties() -> dict[str, Callable[[str], bool]]:
    clean, pad, strip = map(bert_step, ("clean_text", "handle_chinese_chars", "strip_accents"))
    lone = Tokenizer(models.WordLevel({"other": 0}, unk_token="other"))
    lone.add_tokens([AddedToken("lone", single_word=True)])
    return {
        "spaces": lambda c: not split(c),
        "controls": lambda c: not clean(c),
        "punctuation": lambda c: len(split(f"a{c}a")) == 3,
        "ideographs": lambda c: pad(c) != c,
        "accents": lambda c: not strip(c),
        "decomposing": lambda c: nfd(c) != c,
        "combining": combines,
        "word_characters": lambda c: lone.encode("lone" + c).ids == [0],
    }


def ranges(codes: list[int]) -> Iterable[str]:
    for _, group in itertools.groupby(enumerate(codes), lambda pair: pair[1] - pair[0]):
        run = [code for _, code in group]
        yield f"{{{run[0]:#x},{run[-1]:#x}}}"


def case_runs() -> Iterable[str]:
    assert [c for c in CHARACTERS if len(lower(c)) != 1] == [DOTTED_CAPITAL_I], "normalize.c knows of no other"
    runs: list[tuple[int, int, int, int]] = []
    for code, shift in ((ord(c), ord(lower(c)[0]) - ord(c)) for c in CHARACTERS if lower(c) != c):
        if runs:
            first, last, step, last_shift = runs[-1]
            if shift == last_shift and code - last in ((1, 2) if first == last else (step,)):
                runs[-1] = (first, code, code - last, shift)
                continue
        runs.append((code, code, 1, shift))
    return (f"{{{first:#x},{last:#x},{step},{shift}}}" for first, last, step, shift in runs)


def print_array(kind: str, name: str, items: Iterable[str]) -> None:
    body = textwrap.fill(", ".join(items), 120, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
    print(f"\nstatic const {kind} {name}[] = {{\n{body}\n}};")


def main() -> None:
    print(f"/* Written by scripts/unicode_facts.py from the behaviour of tokenizers {tokenizers.__version__}. */")
    print("#pragma once\n\n#include <stdint.h>\n\n// clang-format off")
    print("typedef struct { int32_t first, last; } code_range;")
    print("typedef struct { int32_t first, last, step, shift; } case_run; /* every step-th is a capital */")
    for name, holds in properties().items():
        print_array("code_range", name, ranges([ord(c) for c in CHARACTERS if holds(c)]))
    print_array("case_run", "capitals", case_runs())


if __name__ == "__main__":
    main()
