#!/usr/bin/env python3
"""Time embedding texts of mixed length, against sentence-transformers and ONNX Runtime.

All start from the texts and end with the vectors; moraine does so over HTTP. The peers get batches sorted by
length, in the size that suits each best. All take turns, on as many threads.
"""

import argparse
import base64
import math
import os
import random
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer

from server_process import Server, serve

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
EXPORTS = "Xenova/all-MiniLM-L6-v2"
DOCS = Path(__file__).resolve().parent.parent / "docs"
FEWEST_TOKENS, MOST_TOKENS = 8, 250
BATCH_SIZES = (1, 4, 8, 16, 32)
PRECISIONS = {"float32": ("--dtype", "float32"), "default": (), "int8": ("--quantization", "w8a8-dynamic")}

Vectors = NDArray[np.float32]
Embedder = Callable[[list[str]], Vectors]


def mixed_texts(tokenizer: Tokenizer, count: int) -> list[str]:
    """Runs of the docs' words, whose lengths are spread evenly on a logarithmic scale."""
    words = [
        word for page in sorted(DOCS.rglob("*.md")) for word in page.read_text().split() if word.isalpha()
    ]
    draws = random.Random(0)
    texts = []
    for _ in range(count):
        length = round(math.exp(draws.uniform(math.log(FEWEST_TOKENS), math.log(MOST_TOKENS))))
        first = draws.randrange(len(words) - length)
        text = " ".join(words[first : first + length])
        texts.append(text[: tokenizer.encode(text).offsets[length - 2][1]])
    return texts


def by_moraine(server: Server, texts: list[str]) -> Vectors:
    reply = server.post("/v1/embeddings", input=texts, encoding_format="base64")
    return np.stack(
        [np.frombuffer(base64.b64decode(item["embedding"]), np.float32) for item in reply["data"]]
    )


def by_sentence_transformers(model: SentenceTransformer, batch_size: int, texts: list[str]) -> Vectors:
    return np.asarray(model.encode(texts, batch_size=batch_size))


def by_onnx(
    session: onnxruntime.InferenceSession, tokenizer: Tokenizer, batch_size: int, texts: list[str]
) -> Vectors:
    tokens = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
    order = np.argsort([-len(ids) for ids in tokens])
    sums = []
    for first in range(0, len(order), batch_size):
        batch = [tokens[index] for index in order[first : first + batch_size]]
        ids = np.zeros((len(batch), len(batch[0])), np.int64)
        for row, own in zip(ids, batch, strict=True):
            row[: len(own)] = own
        mask = (ids != 0).astype(np.int64)
        (hidden,) = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
        sums.append((mask[:, None].astype(np.float32) @ hidden)[:, 0])
    vectors: Vectors = np.concatenate(sums)[np.argsort(order)]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors


def open_onnx(file: str, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(hf_hub_download(EXPORTS, file), options)


def timed(embed: Embedder, texts: list[str]) -> tuple[float, Vectors]:
    time.sleep(0.3)  # until the threads of the one before have stopped spinning
    began = time.perf_counter()
    vectors = embed(texts)
    return time.perf_counter() - began, vectors


def with_best_batch(
    name: str, embed: Callable[[int, list[str]], Vectors], texts: list[str]
) -> dict[str, Embedder]:
    embed(BATCH_SIZES[-1], texts[: BATCH_SIZES[-1]])
    best = min(BATCH_SIZES, key=lambda size: timed(partial(embed, size), texts)[0])
    return {f"{name}, batches of {best}": partial(embed, best)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--texts", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    texts = mixed_texts(tokenizer, arguments.texts)
    num_tokens = sum(len(encoding) for encoding in tokenizer.encode_batch(texts))
    print(f"{len(texts)} texts, {num_tokens} tokens, {arguments.threads} threads")

    reference = SentenceTransformer(MODEL)
    embedders = with_best_batch(
        "sentence-transformers float32", partial(by_sentence_transformers, reference), texts
    )
    for precision, file in (("float32", "onnx/model.onnx"), ("int8", "onnx/model_quantized.onnx")):
        embed = partial(by_onnx, open_onnx(file, arguments.threads), tokenizer)
        embedders |= with_best_batch(f"ONNX Runtime {precision}", embed, texts)

    seconds: dict[str, list[float]] = {}
    vectors: dict[str, Vectors] = {}
    with ExitStack() as servers:
        for precision, flags in PRECISIONS.items():
            server = servers.enter_context(serve(MODEL, "--threads", str(arguments.threads), *flags))
            embedders[f"moraine {precision}"] = partial(by_moraine, server)
        for _ in range(arguments.rounds):
            for name, embedder in embedders.items():
                taken, vectors[name] = timed(embedder, texts)
                seconds.setdefault(name, []).append(taken)

    exact = next(iter(vectors.values())).astype(np.float64)
    for name, runs in seconds.items():
        rates = [num_tokens / taken for taken in runs]
        print(
            f"{name:<46}{statistics.median(rates):>7.0f} tokens/s ({min(rates):.0f} to {max(rates):.0f}),"
            f" least cosine {(vectors[name] * exact).sum(axis=1).min():.6f}"
        )


if __name__ == "__main__":
    main()
