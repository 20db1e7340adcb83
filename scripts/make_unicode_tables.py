"""Writes src/text/tokenizer/unicode_tables.inc and lowercase_table.inc, by asking the tokenizers library about
every code point.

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

from chars_map import compile_chars_map

FOLDER = Path(__file__).resolve().parent.parent / "src" / "text" / "tokenizer"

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


def each(normalizer: normalizers.Normalizer, texts: Iterable[str]) -> list[str]:
    """The texts in one call, apart by line breaks, which they must not have."""
    return str(normalizer.normalize_str("\n".join(texts))).split("\n")


def dropped(normalizer: normalizers.Normalizer, characters: str) -> set[str]:
    return set(characters) - set(normalizer.normalize_str(characters))


def bert(**settings: bool) -> normalizers.Normalizer:
    off = dict.fromkeys(["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"], False)
    return normalizers.BertNormalizer(**off | settings)


def bert_classes(characters: str) -> Iterator[tuple[str, Iterable[str]]]:
    spaced = each(bert(handle_chinese_chars=True), EVERY_CHARACTER.replace("\n", ""))
    yield "Bert_Chinese", [text[1] for text in spaced if len(text) == 3]
    spaces = set(without(r"\S+", EVERY_CHARACTER))
    gone = {c for c in spaces if not bert(clean_text=True).normalize_str(c)}
    yield "Bert_Control", dropped(bert(clean_text=True), EVERY_CHARACTER) - spaces | gone
    stripped = zip(characters, each(bert(strip_accents=True), characters), strict=True)
    yield "Bert_Accent", [c for c, text in stripped if not text]


def cluster_classes() -> Iterator[tuple[str, Iterable[str]]]:
    """Precompiled replaces a short grapheme by the replacement of its start, and so shows where it ends."""
    characters = EVERY_CHARACTER.replace("\n", "")
    probe = normalizers.Precompiled(compile_chars_map({"a": "A", "\u0301": "\u0301"}))

    def ending(around: str, end: str) -> set[str]:
        texts = each(probe, (around.replace("#", c) for c in characters))
        return {c for c, text in zip(characters, texts, strict=True) if text.endswith(end)}

    yield "Cluster_Tail", ending("a#", "A") - set("aA")
    yield "Cluster_Head", ending("#a\u0302", "\u0302")
    yield "Cluster_Control", ending("#\u0301\u0302", "\u0301") - {"\u0301"} | {"\n"}


def decompositions(texts: Iterable[str]) -> list[str]:
    return str(normalizers.NFD().normalize_str("\0".join(texts))).split("\0")


def form_classes(characters: str) -> Iterator[tuple[str, set[str]]]:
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
    yield "NFD_Unstable", marks | changed
    yield "NFKD_Unstable", marks | {c for c in characters if normalizers.NFKD().normalize_str(c) != c}


def classes() -> Iterator[tuple[str, Iterable[str]]]:
    assigned = without(r"[\p{Cn}\p{Co}]+", EVERY_CHARACTER)
    for name in [*CATEGORIES.split(), "White_Space", "Alphabetic", *script_names()]:
        yield name, without(rf"\P{{{name}}}+", EVERY_CHARACTER if name in ("Cn", "Co") else assigned)
    # A digit is cut from both of its neighbours.
    words = pre_tokenizers.Digits(individual_digits=True).pre_tokenize_str(
        f"aa{'aa'.join(EVERY_CHARACTER)}aa"
    )
    yield "Rust_Numeric", [word for word, _ in words if len(word) == 1]
    yield from form_classes(assigned.replace("\0", ""))
    words = pre_tokenizers.Punctuation().pre_tokenize_str(f"aa{'aa'.join(assigned)}aa")
    yield "Rust_Punctuation", [word for word, _ in words if len(word) == 1]
    yield "Rust_Mark", dropped(normalizers.StripAccents(), assigned)
    yield from bert_classes(assigned.replace("\n", ""))
    yield from cluster_classes()


def spell_ranges(characters: Iterable[str]) -> str:
    points = set(map(ord, characters))
    firsts = sorted(point for point in points if point - 1 not in points)
    lasts = sorted(point for point in points if point + 1 not in points)
    return " ".join(f"{a:X}" if a == b else f"{a:X}-{b:X}" for a, b in zip(firsts, lasts, strict=True))


def lowercase_rows() -> list[str]:
    """A character that becomes several has an entry for each."""
    characters = EVERY_CHARACTER[0x80:]
    pairs = zip(characters, each(normalizers.Lowercase(), characters), strict=True)
    entries = [f"{{0x{ord(c):X},0x{ord(part):X}}}," for c, lower in pairs if lower != c for part in lower]
    return textwrap.wrap(" ".join(entries), 110)


def main() -> None:
    header = f"// Written by scripts/make_unicode_tables.py, from tokenizers {tokenizers.__version__}."
    lines = [header]
    for name, characters in classes():
        entry = f'{{"{name}", "{spell_ranges(characters)}"}},'
        lines.append(' "\n "'.join(textwrap.wrap(entry, 106, break_on_hyphens=False)))
    (FOLDER / "unicode_tables.inc").write_text("\n".join(lines) + "\n")
    (FOLDER / "lowercase_table.inc").write_text("\n".join([header, *lowercase_rows()]) + "\n")


if __name__ == "__main__":
    main()
