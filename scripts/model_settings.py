"""What describes a fixture of tests/fixtures/models, and short ways to write common settings."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from tiny_models import Model
from wired_heads import Head

# Has save_pretrained write the names and the stacked experts of transformers' own modules.
NATIVE_NAMES = {"save_original_format": False}


@dataclass(frozen=True)
class Fixture:
    model_type: str
    settings: dict[str, Any]
    dtype: torch.dtype = torch.bfloat16
    generation: dict[str, Any] = field(default_factory=dict)
    save_options: dict[str, Any] = field(default_factory=dict)
    finishing_steps: tuple[Callable[[Path], None], ...] = ()
    prompt_lengths: tuple[int, ...] = (5, 70, 300)
    has_draft_head: bool = False  # one that transformers' MtpModel runs
    wired_head: type[Head] | None = None
    # config.json is the settings as they stand, where they have the keys of a published one.
    has_published_config: bool = False
    adjust_weights: Callable[[Model], None] | None = None  # what random_weights.py cannot tell from a name
    last_steps: tuple[Callable[[Path], None], ...] = ()  # after transformers has read the files


def sizes(
    *, vocab: int, hidden: int, mlp: int, layers: int, heads: int, kv_heads: int, **rest: Any
) -> dict[str, Any]:
    return {
        "vocab_size": vocab,
        "hidden_size": hidden,
        "intermediate_size": mlp,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "max_position_embeddings": 4096,
        "bos_token_id": 1,
        "eos_token_id": 2,
        **rest,
    }


def rope(rope_type: str, theta: float, **rest: Any) -> dict[str, Any]:
    return {"rope_parameters": {"rope_type": rope_type, "rope_theta": theta, **rest}}


def latents(*, queries: int | None, keys: int, plain: int, rotary: int, values: int) -> dict[str, Any]:
    return {
        "q_lora_rank": queries,
        "kv_lora_rank": keys,
        "qk_nope_head_dim": plain,
        "qk_rope_head_dim": rotary,
        "v_head_dim": values,
    }


def experts(
    *, count: int, top_k: int, size: int, shared: int, groups: tuple[int, int], scale: float, dense: int
) -> dict[str, Any]:
    """`groups` is how many are chosen, and of how many."""
    return {
        "n_routed_experts": count,
        "num_experts_per_tok": top_k,
        "moe_intermediate_size": size,
        "n_shared_experts": shared,
        "topk_group": groups[0],
        "n_group": groups[1],
        "routed_scaling_factor": scale,
        "first_k_dense_replace": dense,
    }


def yarn(theta: float, mscale: float, mscale_all_dim: float) -> dict[str, Any]:
    stretch = {"factor": 16.0, "original_max_position_embeddings": 256}
    return rope("yarn", theta, mscale=mscale, mscale_all_dim=mscale_all_dim, **stretch)
