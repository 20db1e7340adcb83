"""Gemma 4. The towers for images and sound are there only to be passed over."""

import math
from pathlib import Path
from typing import Any

import torch

from model_settings import Fixture, sizes
from stored_tensors import Tensors, rewrite_tensors
from tiny_models import Model


def adjust_weights(model: Model) -> None:
    """Undoes Gemma's own multipliers, which would let the embedding drown out every layer."""
    decoder = model.get_decoder()
    root = math.sqrt(decoder.config.hidden_size)
    decoder.embed_tokens.weight /= root
    decoder.norm.weight *= root
    if hasattr(decoder, "embed_tokens_per_layer"):
        decoder.embed_tokens_per_layer.weight.normal_(std=decoder.hidden_size_per_layer_input**-0.5)
    for layer in decoder.layers:
        layer.layer_scalar.uniform_(0.5, 0.9)
        # Attention does not scale its scores.
        layer.self_attn.q_norm.weight *= 1.5 / math.sqrt(layer.self_attn.head_dim)
        if hasattr(layer, "router"):
            layer.router.scale *= 2 * root


def add_unused_projections(folder: Path) -> None:
    """A published layer that shares another's keys and values still has tensors to make its own."""

    def add(tensors: Tensors) -> Tensors:
        for layer, source in ((3, 2), (4, 1)):
            for part in ("k_proj", "v_proj", "k_norm"):
                name = "model.language_model.layers.{}.self_attn." + part + ".weight"
                tensors[name.format(layer)] = torch.randn_like(tensors[name.format(source)])
        return tensors

    rewrite_tensors(folder, add)


def attention(pattern: str, *, window: int, global_head: int, rotary_share: float) -> dict[str, Any]:
    """`pattern` has S for a sliding layer, and F for a full one."""
    full = {"rope_type": "proportional", "rope_theta": 900.0, "partial_rotary_factor": rotary_share}
    return {
        "layer_types": [{"S": "sliding_attention", "F": "full_attention"}[kind] for kind in pattern],
        "sliding_window": window,
        "global_head_dim": global_head,
        "rope_parameters": {
            "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
            "full_attention": full,
        },
    }


def wrapped(text: dict[str, Any], text_type: str, **towers: Any) -> dict[str, Any]:
    keys = ["image_token_id", "video_token_id", "audio_token_id", "boi_token_id", "eoi_token_id"]
    keys += ["boa_token_id", "eoa_token_index"]
    return {
        "text_config": text | {"model_type": text_type, "tie_word_embeddings": True, "dtype": "bfloat16"},
        "tie_word_embeddings": True,
        "dtype": "bfloat16",
        **{key: text["vocab_size"] - 1 - index for index, key in enumerate(keys)},
        **towers,
    }


TOWER = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = TOWER | {
    "model_type": "gemma4_vision",
    "intermediate_size": 6,
    "num_key_value_heads": 2,
    "head_dim": 4,
    "patch_size": 2,
    "position_embedding_size": 4,
    "standardize": True,
}
AUDIO = TOWER | {"model_type": "gemma4_audio", "subsampling_conv_channels": [4, 2], "output_proj_dims": 6}

MODELS = {
    # Like 26B-A4B.
    "gemma4-moe": Fixture(
        "gemma4",
        wrapped(
            sizes(vocab=167, hidden=38, mlp=29, layers=3, heads=4, kv_heads=2, head_dim=10)
            | attention("SSF", window=21, global_head=24, rotary_share=0.25)
            | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "final_logit_softcapping": 5.0}
            | {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 11}
            | {"hidden_size_per_layer_input": 0, "use_bidirectional_attention": "vision"}
            | {"hidden_activation": "gelu_pytorch_tanh", "num_kv_shared_layers": 0},
            "gemma4_text",
            vision_config=VISION,
            audio_config=None,
        ),
        has_published_config=True,
        adjust_weights=adjust_weights,
    ),
    # Like E2B. Without attention_k_eq_v, num_global_key_value_heads counts for nothing.
    "gemma4-per-layer": Fixture(
        "gemma4",
        wrapped(
            sizes(vocab=157, hidden=34, mlp=23, layers=5, heads=4, kv_heads=2, head_dim=10)
            | attention("SFSSF", window=16, global_head=16, rotary_share=0.25)
            | {"attention_k_eq_v": False, "num_global_key_value_heads": 1, "final_logit_softcapping": 6.0}
            | {"hidden_size_per_layer_input": 7, "vocab_size_per_layer_input": 157}
            | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True, "enable_moe_block": False}
            | {"num_experts": None, "top_k_experts": None, "use_bidirectional_attention": None},
            "gemma4_text",
            vision_config=VISION | {"use_clipped_linears": True, "standardize": False},
            audio_config=AUDIO,
        ),
        has_published_config=True,
        adjust_weights=adjust_weights,
        finishing_steps=(add_unused_projections,),
    ),
    # Dense. save_pretrained turns the sizes of the full layers into per_layer_config.
    "gemma4-text": Fixture(
        "gemma4_text",
        sizes(vocab=149, hidden=41, mlp=35, layers=4, heads=6, kv_heads=3, head_dim=8)
        | attention("SFSF", window=27, global_head=14, rotary_share=0.5)
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 2, "hidden_size_per_layer_input": 0}
        | {"tie_word_embeddings": True, "attention_bias": True, "rms_norm_eps": 0.01},
        adjust_weights=adjust_weights,
    ),
    # Its config has no key for per-layer inputs, which in gemma4_text would mean a width of 256.
    "gemma4-unified": Fixture(
        "gemma4_unified",
        wrapped(
            sizes(vocab=131, hidden=27, mlp=31, layers=3, heads=4, kv_heads=2, head_dim=6)
            | attention("SFF", window=11, global_head=16, rotary_share=0.25)
            | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "num_kv_shared_layers": 1}
            | {"final_logit_softcapping": 4.0},
            "gemma4_unified_text",
            vision_config={"patch_size": 2, "mm_embed_dim": 6, "mm_posemb_size": 4, "output_proj_dims": 6},
            audio_config={"audio_embed_dim": 4},
        ),
        adjust_weights=adjust_weights,
        prompt_lengths=(5, 70, 150),
    ),
}
