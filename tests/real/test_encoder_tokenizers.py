"""The tokenizers of published encoders, against AutoTokenizer. A tiny model serves each."""

import random
from collections.abc import Iterator
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

from server_process import serve
from test_text import TEXTS

ROOT = Path(__file__).resolve().parent.parent.parent
TOKENIZER_IDS = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "google-bert/bert-base-cased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
)


def texts() -> Iterator[str]:
    yield from TEXTS.values()
    yield "[CLS]a[MASK] [SEP] <s> <mask>b </s><unk> [unk]"
    yield (ROOT / "README.md").read_text()
    # The planes between these hold nothing but ideographs, or nothing at all.
    points = [*range(0xD800), *range(0xE000, 0x20100), *range(0xE0000, 0xE0200)]
    yield " ".join(f"a{chr(point)}" for point in points)
    rng = random.Random(0)
    letters = "ae E0.- \r\n\xa0\u0301\u0323\u200d\ufe0f\u2122\uff76\uff9e\u0915\u094d\u1112\u1161\U0001f469"
    yield "".join(rng.choices(letters, k=20_000))
    # Runs of one character have several ways with the same pieces, between which only rounding decides.
    yield " ".join(start + c * n for start in ["", "1", "so"] for c in "0.!a-=_zk" for n in range(1, 30))


@pytest.mark.parametrize("tokenizer_id", TOKENIZER_IDS)
def test_tokens_equal_auto_tokenizer(tokenizer_id: str) -> None:
    folder = snapshot_download(tokenizer_id, allow_patterns="*.json", ignore_patterns="*/*")
    oracle = AutoTokenizer.from_pretrained(folder)
    with serve(str(ROOT / "tests/fixtures/models/qwen3"), "--tokenizer", folder, "--threads", "1") as server:
        for text in texts():
            tokens = oracle.encode(text, verbose=False)
            assert server.post("/tokenize", prompt=text)["tokens"] == tokens, text[:40]
            decoded = oracle.backend_tokenizer.decode(tokens, skip_special_tokens=False)
            assert server.post("/detokenize", tokens=tokens)["prompt"] == decoded, text[:40]
