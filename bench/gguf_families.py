"""The metadata and tensors that llama.cpp's converter writes for the families of the bench's shapes."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Config = dict[str, Any]
Metadata = dict[str, str | int | float | list[int] | tuple[str, ...]]


@dataclass(frozen=True)
class Tensor:
    name: str
    dims: tuple[int, ...]  # ggml's order: the fastest-varying first
    std: float = 0.02
    mean: float = 0
    stays_float: bool = False

    @property
    def count(self) -> int:
        return math.prod(self.dims)


def matrix(name: str, *dims: int) -> Tensor:
    return Tensor(f"{name}.weight", dims)


def floats(name: str, *dims: int, mean: float = 0) -> Tensor:
    return Tensor(name, dims, mean=mean, stays_float=True)


def norm(name: str, size: int) -> Tensor:
    return Tensor(f"{name}.weight", (size,), std=0, mean=1, stays_float=True)


def mlp(c: Config, width: int, suffix: str = "", *stack: int) -> Iterator[Tensor]:
    yield matrix(f"ffn_gate{suffix}", c["hidden_size"], width, *stack)
    yield matrix(f"ffn_up{suffix}", c["hidden_size"], width, *stack)
    yield matrix(f"ffn_down{suffix}", width, c["hidden_size"], *stack)


def num_experts(c: Config) -> int:
    return int(c.get("num_experts") or c.get("num_local_experts") or c.get("n_routed_experts", 0))


def mlp_width(c: Config) -> int:
    return int(c.get("moe_intermediate_size") or c["intermediate_size"])


def head_dim(c: Config) -> int:
    return int(c.get("head_dim", c["hidden_size"] // c["num_attention_heads"]))


def experts(c: Config) -> Iterator[Tensor]:
    yield floats("ffn_gate_inp.weight", c["hidden_size"], num_experts(c))
    yield from mlp(c, mlp_width(c), "_exps", num_experts(c))


def attention(c: Config, query_copies: int = 1) -> Iterator[Tensor]:
    queries, keys = c["num_attention_heads"] * head_dim(c), c["num_key_value_heads"] * head_dim(c)
    yield matrix("attn_q", c["hidden_size"], query_copies * queries)
    yield matrix("attn_k", c["hidden_size"], keys)
    yield matrix("attn_v", c["hidden_size"], keys)
    yield matrix("attn_output", queries, c["hidden_size"])


def head_norms(c: Config) -> Iterator[Tensor]:
    return (norm(name, head_dim(c)) for name in ("attn_q_norm", "attn_k_norm"))


def layer_norms(c: Config, second: str) -> Iterator[Tensor]:
    return (norm(name, c["hidden_size"]) for name in ("attn_norm", second))


def qwen3_layer(c: Config, _index: int) -> Iterator[Tensor]:
    yield from (*layer_norms(c, "ffn_norm"), *attention(c), *head_norms(c))
    yield from experts(c) if num_experts(c) else mlp(c, mlp_width(c))


def gpt_oss_layer(c: Config, _index: int) -> Iterator[Tensor]:
    yield from layer_norms(c, "post_attention_norm")
    yield floats("attn_sinks.weight", c["num_attention_heads"])
    for tensor in (*attention(c), *experts(c)):
        yield from (tensor, floats(tensor.name.replace(".weight", ".bias"), *tensor.dims[1:]))


def deepseek_layer(c: Config, _index: int) -> Iterator[Tensor]:
    hidden, heads, query_rank, rank = (
        c[key] for key in ("hidden_size", "num_attention_heads", "q_lora_rank", "kv_lora_rank")
    )
    plain, rotary, value = c["qk_nope_head_dim"], c["qk_rope_head_dim"], c["v_head_dim"]
    yield from (*layer_norms(c, "ffn_norm"), norm("attn_q_a_norm", query_rank), norm("attn_kv_a_norm", rank))
    yield matrix("attn_q_a", hidden, query_rank)
    yield matrix("attn_q_b", query_rank, heads * (plain + rotary))
    yield matrix("attn_kv_a_mqa", hidden, rank + rotary)
    yield matrix("attn_k_b", plain, rank, heads)
    yield matrix("attn_v_b", rank, value, heads)
    yield matrix("attn_output", heads * value, hidden)
    yield from (*experts(c), floats("exp_probs_b.bias", num_experts(c)), *mlp(c, mlp_width(c), "_shexp"))


def is_linear(index: int) -> bool:
    return index % 4 != 3


def hybrid_layer(c: Config, index: int) -> Iterator[Tensor]:
    """Without its norms."""
    hidden, heads = c["hidden_size"], c["linear_num_value_heads"]
    values = heads * c["linear_value_head_dim"]
    channels = 2 * c["linear_num_key_heads"] * c["linear_key_head_dim"] + values
    if is_linear(index):
        yield from (matrix("attn_qkv", hidden, channels), matrix("attn_gate", hidden, values))
        yield from (matrix("ssm_beta", hidden, heads), matrix("ssm_alpha", hidden, heads))
        yield floats("ssm_conv1d.weight", c["linear_conv_kernel_dim"], channels)
        yield from (floats("ssm_a", heads, mean=-1), floats("ssm_dt.bias", heads))
        yield from (norm("ssm_norm", c["linear_value_head_dim"]), matrix("ssm_out", values, hidden))
    else:
        yield from (*attention(c, query_copies=2), *head_norms(c))
    yield from (*experts(c), *mlp(c, c["shared_expert_intermediate_size"], "_shexp"))
    yield floats("ffn_gate_inp_shexp.weight", hidden)


def qwen3_5_layer(c: Config, index: int) -> Iterator[Tensor]:
    yield from (*layer_norms(c, "post_attention_norm"), *hybrid_layer(c, index))


def stream_mixer(c: Config, stem: str) -> Iterator[Tensor]:
    width, rank = c["hc_count"] * c["hidden_size"], c["hc_lowrank"]
    yield from (
        norm(f"{stem}_norm", width),
        matrix(f"{stem}_down", width, rank),
        matrix(f"{stem}_up", rank, width),
    )


def qwen4_layer(c: Config, index: int) -> Iterator[Tensor]:
    for stem in ("hc_attn", "hc_ffn"):
        yield from stream_mixer(c, stem)
        yield matrix(f"{stem}_inject", c["hc_count"] * c["hidden_size"], c["hc_count"])
    yield from hybrid_layer(c, index)
    if not is_linear(index):
        for name, heads in (("q", c["indexer_n_heads"]), ("k", 1)):
            yield matrix(f"indexer.{name}_proj", c["hidden_size"], heads * c["indexer_head_dim"])
            yield norm(f"indexer.{name}_norm", c["indexer_head_dim"])


def gpt_oss_metadata(c: Config) -> Metadata:
    return {"attention.sliding_window": c["sliding_window"]}


def deepseek_metadata(c: Config) -> Metadata:
    return {
        "attention.head_count_kv": 1,
        "attention.key_length": c["kv_lora_rank"] + c["qk_rope_head_dim"],
        "attention.value_length": c["kv_lora_rank"],
        "attention.key_length_mla": c["qk_nope_head_dim"] + c["qk_rope_head_dim"],
        "attention.value_length_mla": c["v_head_dim"],
        "attention.q_lora_rank": c["q_lora_rank"],
        "attention.kv_lora_rank": c["kv_lora_rank"],
        "rope.dimension_count": c["qk_rope_head_dim"],
        "leading_dense_block_count": 0,
        "expert_shared_count": 1,
        "expert_weights_scale": 2.5,
        "expert_gating_func": 2,  # sigmoid
    }


def hybrid_metadata(c: Config) -> Metadata:
    return {
        "rope.dimension_count": int(c["partial_rotary_factor"] * head_dim(c)),
        "rope.dimension_sections": [11, 11, 10, 0],
        "full_attention_interval": 4,
        "expert_shared_feed_forward_length": c["shared_expert_intermediate_size"],
        "ssm.conv_kernel": c["linear_conv_kernel_dim"],
        "ssm.state_size": c["linear_key_head_dim"],
        "ssm.group_count": c["linear_num_key_heads"],
        "ssm.time_step_rank": c["linear_num_value_heads"],
        "ssm.inner_size": c["linear_num_value_heads"] * c["linear_value_head_dim"],
    }


def qwen4_metadata(c: Config) -> Metadata:
    layers = range(c["num_hidden_layers"])
    return hybrid_metadata(c) | {
        "hyper_connection.count": c["hc_count"],
        "hyper_connection.low_rank": c["hc_lowrank"],
        "attention.indexer.head_count": c["indexer_n_heads"],
        "attention.indexer.key_length": c["indexer_head_dim"],
        "attention.indexer.top_k": c["indexer_budget"],
        "attention.compress_ratios": [0 if is_linear(i) else c["indexer_compress_ratio"] for i in layers],
    }


@dataclass(frozen=True)
class Family:
    architecture: str
    layer: Callable[[Config, int], Iterator[Tensor]]
    own_metadata: Callable[[Config], Metadata] = lambda _: {}


FAMILIES = {  # by model_type
    "qwen3": Family("qwen3", qwen3_layer),
    "qwen3_moe": Family("qwen3moe", qwen3_layer),
    "gpt_oss": Family("gpt-oss", gpt_oss_layer, gpt_oss_metadata),
    "deepseek_v3": Family("deepseek2", deepseek_layer, deepseek_metadata),
    "qwen3_5_moe_text": Family("qwen35moe", qwen3_5_layer, hybrid_metadata),
    "qwen4_moe_text": Family("qwen4exp", qwen4_layer, qwen4_metadata),
}


def read_config(folder: Path) -> Config:
    return dict(json.loads((folder / "config.json").read_text()))


def tensors(c: Config) -> Iterator[Tensor]:
    """An untied embedding is large, so that tokens stay apart in the residual stream, and routing spreads."""
    hidden, is_tied = c["hidden_size"], c["tie_word_embeddings"]
    yield Tensor("token_embd.weight", (hidden, c["vocab_size"]), std=0.02 if is_tied else 1)
    yield from stream_mixer(c, "output_hc") if "hc_count" in c else [norm("output_norm", hidden)]
    if not is_tied:
        yield matrix("output", hidden, c["vocab_size"])
    for index in range(c["num_hidden_layers"]):
        for t in FAMILIES[c["model_type"]].layer(c, index):
            yield Tensor(f"blk.{index}.{t.name}", t.dims, t.std, t.mean, t.stays_float)


def metadata(c: Config) -> Metadata:
    family = FAMILIES[c["model_type"]]
    model: Metadata = {
        "vocab_size": c["vocab_size"],
        "context_length": c["max_position_embeddings"],
        "block_count": c["num_hidden_layers"],
        "embedding_length": c["hidden_size"],
        "feed_forward_length": mlp_width(c),
        "attention.head_count": c["num_attention_heads"],
        "attention.head_count_kv": c["num_key_value_heads"],
        "attention.key_length": head_dim(c),
        "attention.value_length": head_dim(c),
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": float(c["rope_theta"]),
    }
    if num_experts(c):
        model["expert_count"] = num_experts(c)
        model["expert_used_count"] = c["num_experts_per_tok"]
        model["expert_feed_forward_length"] = mlp_width(c)
    return {
        "general.architecture": family.architecture,
        "tokenizer.ggml.model": "no_vocab",
        **{f"{family.architecture}.{key}": value for key, value in (model | family.own_metadata(c)).items()},
    }
