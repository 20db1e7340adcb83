"""Writes tests/fixtures/tiktoken: a small vocabulary in tiktoken's format, the files that each family puts
around one, and what tiktoken makes of some awkward texts with each.

Usage: python scripts/make_tiktoken_fixtures.py
"""

import base64
import collections
import random
import shutil
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field

import tiktoken

from make_tokenizer_fixtures import (
    FIXTURES,
    GPT4_WORDS,
    LONG_WORDS,
    LOWER,
    O200K_WORDS,
    QWEN3_5_WORDS,
    QWEN_WORDS,
    TEXTS,
    UPPER,
    Object,
    added,
    checksum,
    write_json,
)

FOLDER = FIXTURES.parent / "tiktoken"

KIMI_WORDS = r"[\p{Han}]+|" + (
    O200K_WORDS.replace(UPPER, UPPER[:-1] + r"&&[^\p{Han}]]")
    .replace(LOWER, LOWER[:-1] + r"&&[^\p{Han}]]")
    .replace(r"[\r\n/]*", r"[\r\n]*")
)
PLAIN_TEXTS = [*TEXTS[:15], *TEXTS[-2:], "\u72d0fox\u72d0's A\u3005b \u3007\u72d0 aaaaaaa ababab"]
MARKED_TEXTS = ["<|im_end|>a<think> b</think><|im_en", "a<|reserved_token_1003|><|reserved_token_1255|>"]
NUM_RANKS = 1000


@dataclass
class Family:
    model_type: str
    file: str
    pattern: str
    is_nfc: bool = False
    num_reserved_tokens: int = 0
    config: Object = field(default_factory=dict)


def python_class(name: str) -> Object:
    return {"auto_map": {"AutoTokenizer": [name, None]}}


def families() -> Iterator[Family]:
    kimi = python_class("tokenization_kimi.TikTokenTokenizer")
    yield Family("kimi_k25", "tiktoken.model", KIMI_WORDS, num_reserved_tokens=256)
    yield Family("deepseek_v3", "tiktoken.model", KIMI_WORDS, num_reserved_tokens=256, config=kimi)
    yield Family("qwen4_moe", "qwen.tiktoken", QWEN3_5_WORDS, is_nfc=True, config=python_class("a.Tokenizer"))
    yield Family("qwen3_next", "tokenizer.model", QWEN_WORDS, is_nfc=True)
    yield Family("gpt_oss", "o200k_base.tiktoken", O200K_WORDS)
    yield Family("llama", "tokenizer.model", GPT4_WORDS)


def make_ranks() -> dict[bytes, int]:
    """Runs of bytes that cross words, so that a wrong split changes the ids. They come in no order, so some
    have no merge that leads to them, and some have several."""
    texts = [text.encode() for text in [*PLAIN_TEXTS, *(part * 3 for _, part in LONG_WORDS)]]
    runs = collections.Counter(
        text[at : at + size] for size in (2, 3, 4) for text in texts for at in range(len(text) - size + 1)
    )
    pieces = sorted(runs, key=lambda run: (len(run), -runs[run]))[: NUM_RANKS - 256]
    random.Random(0).shuffle(pieces)
    return {piece: rank for rank, piece in enumerate([*(bytes([byte]) for byte in range(256)), *pieces])}


def record(family: Family, ranks: dict[bytes, int]) -> Object:
    listed = {NUM_RANKS + 1: added("<|im_end|>"), NUM_RANKS + 5: added("<think>", special=False)}
    listed[NUM_RANKS + 6] = added("</think>", special=False)
    size = max(NUM_RANKS + family.num_reserved_tokens, max(listed) + 1)
    special_tokens = {
        listed[number]["content"] if number in listed else f"<|reserved_token_{number}|>": number
        for number in range(NUM_RANKS, size)
    }
    encoding = tiktoken.Encoding(
        family.file, pat_str=family.pattern, mergeable_ranks=ranks, special_tokens=special_tokens
    )

    def encode(text: str) -> list[int]:
        text = unicodedata.normalize("NFC", text) if family.is_nfc else text
        return encoding.encode(text, allowed_special="all")

    # NFC has Unicode 9 here, as for tokenizer.json, so the text with newer marks is left out.
    texts = [text for text in [*PLAIN_TEXTS, *MARKED_TEXTS] if not family.is_nfc or "\u1df9" not in text]
    return {
        "file": family.file,
        "tokenizer_config": family.config | {"eos_token": "<|im_end|>", "added_tokens_decoder": listed},
        "size": size,
        "encodings": [[text, encode(text), encoding.decode(encode(text))] for text in texts],
        "long_words": [[a, b, 9001, checksum(map(str, encode(a + b * 9001)))] for a, b in LONG_WORDS],
    }


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    ranks = make_ranks()
    assert len(ranks) == NUM_RANKS
    lines = [f"{base64.b64encode(piece).decode()} {rank}\n" for piece, rank in ranks.items()]
    (FOLDER / "ranks.tiktoken").write_text("".join(lines))
    write_json(FOLDER / "expected.json", {family.model_type: record(family, ranks) for family in families()})


if __name__ == "__main__":
    main()
