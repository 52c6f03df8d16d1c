"""Prints text/unicode_facts.h, from what the installed `tokenizers` does with every code point."""

import itertools
import struct
import textwrap
from collections.abc import Callable, Iterable

import tokenizers
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code <= 0xDFFF]
LOWEST_CLASS, HIGHEST_CLASS = "\u0334", "\u0345"  # Any other combining character sorts past one of these.
DOTTED_CAPITAL_I = "\u0130"

ACUTE, GRAVE, JOINER, COPYRIGHT, KA, VIRAMA = "\u0301\u0300\u200d\xa9\u0915\u094d"

nfc = normalizers.NFC().normalize_str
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


def matches(pattern: str) -> Callable[[str], bool]:
    remove = normalizers.Replace(Regex(pattern), "").normalize_str
    return lambda c: not remove(c)


def character_map(keys: str) -> Callable[[str], str]:
    """Maps each key to "y". Each node of the double array has 256 units of its own."""
    units, bases = [256 << 10] + [0] * 511, {b"": 256}
    for key in map(str.encode, keys):
        for size in range(1, len(key) + 1):
            if key[:size] not in bases:
                place, bases[key[:size]] = bases[key[: size - 1]] ^ key[size - 1], len(units)
                units[place] = (place ^ len(units)) << 10 | (size == len(key)) << 8 | key[size - 1]
                units += [1 << 31] * 256
    stored = struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units) + b"y\0"
    normalize: Callable[[str], str] = normalizers.Precompiled(stored).normalize_str
    return normalize


def grapheme_properties() -> dict[str, Callable[[str], bool]]:
    """A key that starts a short grapheme takes the rest of it away, which shows where graphemes start."""
    apply = character_map("x" + ACUTE + COPYRIGHT + KA)

    def joins(before: str, key: str) -> bool:
        return apply(before + key + GRAVE).endswith(GRAVE)

    def extends(c: str) -> bool:
        return apply("x" + c) == "y"

    return {
        "extenders": extends,
        "grapheme_controls": lambda c: c != "x" and not extends(c) and not joins(c, ACUTE),  # "x" takes the marks
        "prependers": lambda c: joins(c, "x"),
        "pictographs": lambda c: joins(c + JOINER, COPYRIGHT),
        "pictograph_extenders": lambda c: extends(c) and joins(COPYRIGHT + c + JOINER, COPYRIGHT),
        "consonants": lambda c: joins(c + VIRAMA, KA),
        "linkers": lambda c: extends(c) and joins(KA + c, KA),
        "conjunct_extenders": lambda c: extends(c) and joins(KA + VIRAMA + c, KA),
    }


def properties() -> dict[str, Callable[[str], bool]]:
    clean, pad, strip = map(bert_step, ("clean_text", "handle_chinese_chars", "strip_accents"))
    lone = Tokenizer(models.WordLevel({"other": 0}, unk_token="other"))
    lone.add_tokens([AddedToken("lone", single_word=True)])
    later_parts = {part for c in CHARACTERS if nfc(c) == c for part in nfd(c)[1:]}
    return {
        "spaces": lambda c: not split(c),
        "controls": lambda c: not clean(c),
        "punctuation": lambda c: len(split(f"a{c}a")) == 3,
        "ideographs": lambda c: pad(c) != c,
        "accents": lambda c: not strip(c),
        "decomposing": lambda c: nfd(c) != c,
        "combining": combines,
        "word_characters": lambda c: lone.encode("lone" + c).ids == [0],
        "letters": matches(r"\p{L}"),
        "numbers": matches(r"\p{N}"),
        "unstable": lambda c: c in later_parts or nfc(c) != c or combines(c),
        **grapheme_properties(),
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
