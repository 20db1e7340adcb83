#!/usr/bin/env python3
"""Write a random-weight BF16 GGUF (no vocabulary) for benchmarking. Needs only numpy.

    make_gguf.py dense-0.6b dense-BF16.gguf
    llama-quantize --pure dense-BF16.gguf dense-Q8_0.gguf Q8_0

Matrices are N(0, 0.02^2), norms are 1. Embeddings of the untied MoE model are N(0, 1), so that the
residual stream stays token-specific and routing spreads over the experts.
"""

import argparse
import json
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

SHAPES = ("dense-0.6b", "moe-1b", "moe-30b-slice")
ALIGNMENT = 32
GGML_F32, GGML_BF16 = 0, 30
FILE_TYPE_BF16 = 32
POOL_SIZE = 1 << 24  # Tensors are cut from one Gaussian pool at random offsets, for speed.
CHUNK = 1 << 19


@dataclass(frozen=True)
class Shape:
    arch: str
    layers: int
    hidden: int
    ffn: int
    heads: int
    kv_heads: int
    head_dim: int
    vocab: int
    tied: bool
    experts: int
    experts_used: int


def shape_folder(name: str) -> Path:
    return Path(__file__).resolve().parent / name


def read_shape(folder: Path) -> Shape:
    config = json.loads((folder / "config.json").read_text())
    return Shape(
        arch=config["model_type"].replace("_", ""),
        layers=config["num_hidden_layers"],
        hidden=config["hidden_size"],
        ffn=config.get("moe_intermediate_size", config["intermediate_size"]),
        heads=config["num_attention_heads"],
        kv_heads=config["num_key_value_heads"],
        head_dim=config.get("head_dim", config["hidden_size"] // config["num_attention_heads"]),
        vocab=config["vocab_size"],
        tied=config["tie_word_embeddings"],
        experts=config.get("num_experts", config.get("num_local_experts", 0)),
        experts_used=config.get("num_experts_per_tok", 0),
    )


@dataclass(frozen=True)
class Tensor:
    name: str
    dims: tuple[int, ...]  # ggml order: fastest-varying first
    ggml_type: int = GGML_BF16
    std: float | None = 0.02  # None: all ones

    @property
    def count(self) -> int:
        return math.prod(self.dims)

    @property
    def nbytes(self) -> int:
        return self.count * (4 if self.ggml_type == GGML_F32 else 2)


def norm(name: str, size: int) -> Tensor:
    return Tensor(name, (size,), GGML_F32, std=None)


def tensors(s: Shape) -> Iterator[Tensor]:
    q, kv = s.heads * s.head_dim, s.kv_heads * s.head_dim
    yield Tensor("token_embd.weight", (s.hidden, s.vocab), std=0.02 if s.tied else 1.0)
    yield norm("output_norm.weight", s.hidden)
    if not s.tied:
        yield Tensor("output.weight", (s.hidden, s.vocab))
    suffix, stack = ("_exps", (s.experts,)) if s.experts else ("", ())
    for layer in range(s.layers):
        p = f"blk.{layer}."
        yield norm(p + "attn_norm.weight", s.hidden)
        yield Tensor(p + "attn_q.weight", (s.hidden, q))
        yield Tensor(p + "attn_k.weight", (s.hidden, kv))
        yield Tensor(p + "attn_v.weight", (s.hidden, kv))
        yield Tensor(p + "attn_output.weight", (q, s.hidden))
        yield norm(p + "attn_q_norm.weight", s.head_dim)
        yield norm(p + "attn_k_norm.weight", s.head_dim)
        yield norm(p + "ffn_norm.weight", s.hidden)
        if s.experts:
            yield Tensor(p + "ffn_gate_inp.weight", (s.hidden, s.experts), GGML_F32)
        yield Tensor(f"{p}ffn_gate{suffix}.weight", (s.hidden, s.ffn, *stack))
        yield Tensor(f"{p}ffn_up{suffix}.weight", (s.hidden, s.ffn, *stack))
        yield Tensor(f"{p}ffn_down{suffix}.weight", (s.ffn, s.hidden, *stack))


def metadata(name: str, s: Shape) -> dict[str, str | int | float]:
    model: dict[str, int | float] = {
        "vocab_size": s.vocab,
        "context_length": 40960,
        "block_count": s.layers,
        "embedding_length": s.hidden,
        "feed_forward_length": s.ffn,
        "attention.head_count": s.heads,
        "attention.head_count_kv": s.kv_heads,
        "attention.key_length": s.head_dim,
        "attention.value_length": s.head_dim,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 1e6,
    }
    if s.experts:
        model["expert_count"] = s.experts
        model["expert_used_count"] = s.experts_used
        model["expert_feed_forward_length"] = s.ffn
    return {
        "general.architecture": s.arch,
        "general.name": name,
        "general.file_type": FILE_TYPE_BF16,
        "tokenizer.ggml.model": "no_vocab",
        **{f"{s.arch}.{key}": value for key, value in model.items()},
    }


def pack_string(text: str) -> bytes:
    raw = text.encode()
    return struct.pack("<Q", len(raw)) + raw


def pack_value(value: str | float) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", 8) + pack_string(value)
    return struct.pack("<II", 4, value) if isinstance(value, int) else struct.pack("<If", 6, value)


def padding(size: int) -> bytes:
    return bytes(-size % ALIGNMENT)


def header(meta: dict[str, str | int | float], items: list[Tensor]) -> bytes:
    out = b"GGUF" + struct.pack("<IQQ", 3, len(items), len(meta))
    out += b"".join(pack_string(key) + pack_value(value) for key, value in meta.items())
    offset = 0
    for t in items:
        out += pack_string(t.name)
        out += struct.pack(f"<I{len(t.dims)}QIQ", len(t.dims), *t.dims, t.ggml_type, offset)
        offset += t.nbytes + len(padding(t.nbytes))
    return out + padding(len(out))


def chunks(t: Tensor, pool: np.ndarray, rng: np.random.Generator) -> Iterator[bytes]:
    if t.std is None:
        yield np.ones(t.count, np.float32).tobytes()
        return
    for done in range(0, t.count, CHUNK):
        start = int(rng.integers(POOL_SIZE - CHUNK))
        values = pool[start : start + min(CHUNK, t.count - done)] * np.float32(t.std)
        if t.ggml_type == GGML_BF16:
            values = (values.view(np.uint32) >> 16).astype(np.uint16)
        yield values.tobytes()


def write_gguf(name: str, path: Path, seed: int) -> None:
    shape = read_shape(shape_folder(name))
    rng = np.random.default_rng(seed)
    pool = rng.standard_normal(POOL_SIZE, np.float32)
    items = list(tensors(shape))
    with path.open("wb") as out:
        out.write(header(metadata(name, shape), items))
        for t in items:
            out.writelines(chunks(t, pool, rng))
            out.write(padding(t.nbytes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("output", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    write_gguf(args.shape, args.output, args.seed)


if __name__ == "__main__":
    main()
