#!/usr/bin/env python3
"""Write a GGUF file of random weights, with no vocabulary, for one of the shapes here. Needs only numpy.

    make_gguf.py dense-0.6b Q8_0 dense-Q8_0.gguf

Every matrix but a router has the given type, the output head too.
"""

import argparse
import struct
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

from gguf_families import Metadata, Tensor, metadata, read_config, tensors

SHAPES = (
    "dense-0.6b",
    "moe-1b",
    "moe-30b-slice",
    "qwen3.5-slice",
    "qwen4-slice",
    "deepseek-v3-slice",
    "gpt-oss-slice",
)
ALIGNMENT = 32
BLOCK = 32
TYPES = {"F32": (0, 128), "Q4_0": (2, 18), "Q8_0": (8, 34), "BF16": (30, 64)}  # the id, and a block's bytes
POOL_BLOCKS = 1 << 18  # matrices are cut from one pool at random offsets, for speed
CHUNK_BLOCKS = 1 << 14


def shape_folder(name: str) -> Path:
    return Path(__file__).resolve().parent / name


@cache
def pool(kind: str, std: float) -> np.ndarray:
    """Gaussian weights, as a row of bytes for each block."""
    weights = np.random.default_rng(0).standard_normal((POOL_BLOCKS, BLOCK), np.float32) * np.float32(std)
    if kind == "BF16":
        return (weights.view(np.uint32) >> 16).astype(np.uint16).view(np.uint8)
    scales = np.abs(weights).max(axis=1, keepdims=True) / (127 if kind == "Q8_0" else 7)
    codes = np.rint(weights / scales).astype(np.int8)
    if kind == "Q4_0":
        nibbles = (codes + 8).view(np.uint8)
        codes = nibbles[:, : BLOCK // 2] | nibbles[:, BLOCK // 2 :] << 4
    return np.hstack([scales.astype(np.float16).view(np.uint8), codes.view(np.uint8)])


def chunks(tensor: Tensor, kind: str, rng: np.random.Generator) -> Iterator[bytes]:
    if tensor.stays_float:
        yield rng.normal(tensor.mean, tensor.std, tensor.count).astype(np.float32).tobytes()
        return
    for left in range(tensor.count // BLOCK, 0, -CHUNK_BLOCKS):
        start = int(rng.integers(POOL_BLOCKS - CHUNK_BLOCKS))
        yield pool(kind, tensor.std)[start : start + min(left, CHUNK_BLOCKS)].tobytes()


def pack_string(text: str) -> bytes:
    raw = text.encode()
    return struct.pack("<Q", len(raw)) + raw


def pack_value(value: str | float | list[int] | tuple[str, ...]) -> bytes:
    if isinstance(value, tuple):
        return struct.pack("<IIQ", 9, 8, len(value)) + b"".join(map(pack_string, value))
    if isinstance(value, str):
        return struct.pack("<I", 8) + pack_string(value)
    if isinstance(value, list):
        return struct.pack(f"<IIQ{len(value)}i", 9, 5, len(value), *value)
    return struct.pack("<II", 4, value) if isinstance(value, int) else struct.pack("<If", 6, value)


def padding(size: int) -> bytes:
    return bytes(-size % ALIGNMENT)


def header(meta: Metadata, items: list[Tensor], kind: str) -> bytes:
    out = b"GGUF" + struct.pack("<IQQ", 3, len(items), len(meta))
    out += b"".join(pack_string(key) + pack_value(value) for key, value in meta.items())
    offset = 0
    for t in items:
        type_id, block_bytes = TYPES["F32" if t.stays_float else kind]
        out += pack_string(t.name) + struct.pack(f"<I{len(t.dims)}QIQ", len(t.dims), *t.dims, type_id, offset)
        offset += t.count * block_bytes // BLOCK
        offset += len(padding(offset))
    return out + padding(len(out))


def numbered_tokens(size: int) -> Metadata:
    """llama-server cannot reply without a vocabulary."""
    tokens = (*(f"<0x{byte:02X}>" for byte in range(256)), *(f"t{token}" for token in range(256, size)))
    return {"tokenizer.ggml.model": "llama", "tokenizer.ggml.tokens": tokens}


def write_gguf(folder: Path, kind: str, path: Path, *, with_vocabulary: bool = False) -> None:
    config = read_config(folder)
    vocabulary = numbered_tokens(config["vocab_size"]) if with_vocabulary else {}
    rng = np.random.default_rng(0)
    items = list(tensors(config))
    with path.open("wb") as out:
        out.write(header(metadata(config) | vocabulary, items, kind))
        for tensor in items:
            out.writelines(chunks(tensor, kind, rng))
            out.write(padding(out.tell()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("type", choices=("BF16", "Q8_0", "Q4_0"))
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    write_gguf(shape_folder(args.shape), args.type, args.output)


if __name__ == "__main__":
    main()
