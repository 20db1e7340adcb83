"""Writes src/text/tokenizer/unicode_tables.inc, by asking the tokenizers library about every code point.

That library mixes versions of Unicode (one for patterns, one for Digits, one for NFC), and models were
trained on what it does, so no one version's data would do. Run this when its pin changes.

Usage: python scripts/make_unicode_tables.py
"""

import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path

import tokenizers
from regex._regex_core import PROPERTIES  # type: ignore[import-untyped]
from tokenizers import Regex, normalizers, pre_tokenizers

TABLES = Path(__file__).resolve().parent.parent / "src" / "text" / "tokenizer" / "unicode_tables.inc"

CATEGORIES = "Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Zs Zl Zp Cc Cf Co Cn"
EVERY_CHARACTER = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))


def without(pattern: str, text: str) -> str:
    return str(normalizers.Replace(Regex(pattern), "").normalize_str(text))


def script_names() -> list[str]:
    """The long name of each script that the library's patterns know."""
    aliases = sorted(PROPERTIES["SCRIPT"][1].items(), key=lambda item: len(item[0]) != 4)
    names = []
    for name in {number: name for name, number in aliases}.values():
        try:
            Regex(rf"\p{{{name}}}")
        except Exception:  # noqa: BLE001, S112 (the library raises nothing narrower)
            continue
        names.append(name.title())
    return sorted(set(names) - {"Unknown"})


def decompositions(texts: Iterable[str]) -> list[str]:
    return str(normalizers.NFD().normalize_str("\0".join(texts))).split("\0")


def nfc_classes(characters: str) -> Iterator[tuple[str, set[str]]]:
    parts = dict(zip(characters, decompositions(characters), strict=True))
    changed = {c for c in characters if parts[c] != c}
    # These two marks have the highest and the lowest combining class, so any other changes places with one.
    probes = [f"\u0345{c}\0{c}\u0334" for c in characters]
    orders = iter(decompositions(probes))
    marks = {
        c
        for c, after, before in zip(characters, orders, orders, strict=True)
        if after != f"\u0345{parts[c]}" or (c not in changed and before != f"{c}\u0334")
    }
    excluded = {c for c in changed if normalizers.NFC().normalize_str(c) != c}
    unstable = marks | excluded | {part for c in changed for part in parts[c][1:]}
    yield "NFC_Unstable", unstable
    yield "NFC_Base", (changed | {parts[c][0] for c in changed}) - unstable


def classes() -> Iterator[tuple[str, Iterable[str]]]:
    assigned = without(r"[\p{Cn}\p{Co}]+", EVERY_CHARACTER)
    for name in [*CATEGORIES.split(), "White_Space", "Alphabetic", *script_names()]:
        yield name, without(rf"\P{{{name}}}+", EVERY_CHARACTER if name in ("Cn", "Co") else assigned)
    # A digit is cut from both of its neighbours.
    words = pre_tokenizers.Digits(individual_digits=True).pre_tokenize_str(
        f"aa{'aa'.join(EVERY_CHARACTER)}aa"
    )
    yield "Rust_Numeric", [word for word, _ in words if len(word) == 1]
    yield from nfc_classes(assigned.replace("\0", ""))


def spell_ranges(characters: Iterable[str]) -> str:
    points = set(map(ord, characters))
    firsts = sorted(point for point in points if point - 1 not in points)
    lasts = sorted(point for point in points if point + 1 not in points)
    return " ".join(f"{a:X}" if a == b else f"{a:X}-{b:X}" for a, b in zip(firsts, lasts, strict=True))


def main() -> None:
    lines = [f"// Written by scripts/make_unicode_tables.py, from tokenizers {tokenizers.__version__}."]
    for name, characters in classes():
        entry = f'{{"{name}", "{spell_ranges(characters)}"}},'
        lines.append(' "\n "'.join(textwrap.wrap(entry, 106, break_on_hyphens=False)))
    TABLES.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
