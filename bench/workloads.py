"""What compare.py times, and the least time in which a machine could do it."""

from dataclasses import dataclass
from pathlib import Path

from gguf_families import head_dim, mlp_width, num_experts, read_config, tensors

CACHE_BYTES = 1.5  # that moraine reads of a distant element: two of a key, and one of a value
INT16_GAIN = 2  # at most, over fp32: in attention, and for bf16 weights


@dataclass(frozen=True)
class Model:
    name: str
    folder: Path
    gguf: Path | None = None  # with the folder's weights in bf16; without one, all weights are random


@dataclass(frozen=True)
class Shape:
    """Of a plain transformer."""

    layers: int
    hidden: int
    ffn: int
    queries: int
    keys: int
    vocab: int
    is_tied: bool
    experts: int
    experts_used: int

    def num_weights(self) -> int:
        layer = 2 * (self.queries + self.keys) + 3 * self.ffn * (self.experts or 1)
        return self.hidden * (self.layers * layer + self.vocab * (1 if self.is_tied else 2))


def read_shape(folder: Path) -> Shape | None:
    c = read_config(folder)
    if c["model_type"] not in ("qwen3", "qwen3_moe", "llama", "granitemoe"):
        return None
    return Shape(
        layers=c["num_hidden_layers"],
        hidden=c["hidden_size"],
        ffn=mlp_width(c),
        queries=c["num_attention_heads"] * head_dim(c),
        keys=c["num_key_value_heads"] * head_dim(c),
        vocab=c["vocab_size"],
        is_tied=c["tie_word_embeddings"],
        experts=num_experts(c),
        experts_used=c.get("num_experts_per_tok", 0),
    )


@dataclass(frozen=True)
class Precision:
    name: str
    moraine_flags: tuple[str, ...]
    gguf_type: str
    weight_bits: float
    file: Path | None = None  # a GGUF file that all programs run as it is


def precision_of_file(file: Path, shape: Shape | None) -> Precision:
    """Its arithmetic is held to the limit of four bits."""
    return Precision("4-bit", (), "", 8 * file.stat().st_size / shape.num_weights() if shape else 0, file)


PRECISIONS = (
    Precision("8-bit", ("--quantization", "w8a8-dynamic"), "Q8_0", 8),
    Precision("4-bit", ("--quantization", "w4a8"), "Q4_0", 4.25),
    Precision("bf16", (), "BF16", 16),
)


@dataclass(frozen=True)
class Workload:
    name: str
    input_len: int = 0  # timed
    output_len: int = 0
    depth: int = 0  # tokens that come first, and are not timed
    sequences: int = 1


PREFILL = Workload("512-token prefill", input_len=512)
DECODE = Workload("decode", output_len=64)
DEEP_DECODE = Workload("decode after 4,096 tokens", output_len=32, depth=4096)
LONG_PREFILL = Workload("16,384-token prefill", input_len=16384)
LONG_DECODE = Workload("decode after 16,384 tokens", output_len=64, depth=16384)
BATCH_DECODE = Workload("decode, 16 sequences", output_len=32, depth=128, sequences=16)
SERVING = Workload("HTTP, 16 clients", input_len=128, output_len=32, sequences=16)


@dataclass(frozen=True)
class Limits:
    bytes_per_second: float
    products_per_second: dict[str, float]  # by the name of a precision; that of bf16 is fp32's


def step_seconds(
    shape: Shape, precision: Precision, limits: Limits, sequences: int, tokens: int, depth: float
) -> tuple[float, float]:
    """How long one step's reading takes at the limit, and how long its arithmetic does."""
    queries, keys = shape.queries, shape.keys
    mlp = 3 * shape.hidden * shape.ffn
    before_attention = shape.hidden * (queries + 2 * keys)
    after_attention = shape.hidden * queries + mlp * (shape.experts_used or 1)
    head = shape.hidden * shape.vocab
    # Only a sequence's last token goes through the last attention, and on from there.
    products = tokens * (shape.layers * (before_attention + after_attention) - after_attention)
    products += after_attention + head
    attention = 2 * queries * ((shape.layers - 1) * tokens * (depth + (tokens + 1) / 2) + depth + tokens)
    rates = limits.products_per_second | {"bf16": INT16_GAIN * limits.products_per_second["bf16"]}
    arithmetic = sequences * (products / rates[precision.name] + attention / rates["bf16"])

    mlps_read = 1.0
    if shape.experts:  # as if routing were uniform
        mlps_read = shape.experts * (1 - (1 - shape.experts_used / shape.experts) ** (sequences * tokens))
    weights = shape.layers * (before_attention + shape.hidden * queries + mlp * mlps_read) + head
    cache = sequences * depth * shape.layers * 2 * keys * CACHE_BYTES
    return (weights * precision.weight_bits / 8 + cache) / limits.bytes_per_second, arithmetic


def bytes_of_a_token(folder: Path, precision: Precision) -> float:
    """Of the weights that it reads, if all had the precision's bits."""
    c = read_config(folder)
    chosen = c["num_experts_per_tok"] / num_experts(c)
    read = (t.count * (chosen if "_exps" in t.name else 1) for t in tensors(c) if "token_embd" not in t.name)
    return float(sum(read) * precision.weight_bits / 8)


def ceiling(
    folder: Path, precision: Precision, workload: Workload, limits: Limits
) -> tuple[float, str] | None:
    """The most tokens a second, and the limit that sets it. Of the newer families, only decode's is known."""
    shape = read_shape(folder)
    if shape is None:
        is_known = workload == DECODE and not precision.file
        return (limits.bytes_per_second / bytes_of_a_token(folder, precision), "memory") if is_known else None
    w = workload
    prefill = step_seconds(shape, precision, limits, w.sequences, w.input_len, 0) if w.input_len else (0, 0)
    decode = step_seconds(shape, precision, limits, w.sequences, 1, w.depth + w.input_len + w.output_len / 2)
    seconds = max(prefill) + w.output_len * max(decode)
    reading, arithmetic = prefill if w.input_len else decode
    num_tokens = w.sequences * (w.input_len + w.output_len)
    return num_tokens / seconds, "memory" if reading > arithmetic else "arithmetic"
