"""Qwen3-Next."""

from typing import Any

from model_settings import NATIVE_NAMES, Fixture, rope, sizes
from wired_heads import QwenHead


def delta_net(*, key_heads: int, value_heads: int, keys: int, values: int, taps: int) -> dict[str, Any]:
    return {
        "linear_num_key_heads": key_heads,
        "linear_num_value_heads": value_heads,
        "linear_key_head_dim": keys,
        "linear_value_head_dim": values,
        "linear_conv_kernel_dim": taps,
    }


def qwen_experts(*, count: int, top_k: int, size: int, shared_size: int) -> dict[str, Any]:
    return {
        "num_experts": count,
        "num_experts_per_tok": top_k,
        "moe_intermediate_size": size,
        "shared_expert_intermediate_size": shared_size,
    }


MODELS = {
    # The config does not mention the head.
    "qwen3-next": Fixture(
        "qwen3_next",
        sizes(vocab=149, hidden=34, mlp=41, layers=4, heads=4, kv_heads=2, head_dim=16)
        | delta_net(key_heads=2, value_heads=6, keys=7, values=5, taps=4)
        | qwen_experts(count=6, top_k=2, size=9, shared_size=13)
        | {
            "full_attention_interval": 4,
            "partial_rotary_factor": 0.25,
            "rope_theta": 300,
            "rope_scaling": None,
        }
        | {"decoder_sparse_step": 1, "mlp_only_layers": [], "norm_topk_prob": True}
        | {"use_sliding_window": False, "torch_dtype": "bfloat16"},
        has_published_config=True,
        wired_head=QwenHead,
    ),
    "qwen3-next-stacked": Fixture(
        "qwen3_next",
        sizes(vocab=137, hidden=37, mlp=29, layers=3, heads=4, kv_heads=1, head_dim=20)
        | delta_net(key_heads=4, value_heads=4, keys=6, values=9, taps=3)
        | qwen_experts(count=5, top_k=3, size=11, shared_size=7)
        | rope("default", 2000.0, partial_rotary_factor=0.5)
        | {"layer_types": ["linear_attention", "full_attention", "linear_attention"], "mlp_only_layers": [1]}
        | {
            "norm_topk_prob": False,
            "attention_bias": True,
            "tie_word_embeddings": True,
            "rms_norm_eps": 0.01,
        },
        save_options=NATIVE_NAMES,
    ),
}
