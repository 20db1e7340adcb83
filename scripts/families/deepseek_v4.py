"""DeepSeek-V4, in bf16. The limits are low enough to clamp a good share of the activations."""

from pathlib import Path
from typing import Any

import torch

from families.deepseek_v32 import indexer, published_yarn
from model_settings import NATIVE_NAMES, Fixture
from stored_tensors import Tensors, renamed, rewrite_tensors, unstacked
from tiny_models import Model
from wired_heads import DeepseekV4Head

SLIDING, SPARSE, HEAVY = "sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"

# From the names of transformers' modules. save_pretrained undoes only some of its renaming.
PUBLISHED_NAMES = {
    r"^model\.": "",
    r"^embed_tokens": "embed",
    r"^lm_head": "head",
    r"hc_head\.hc_": "hc_head_",
    r"(attn|ffn)_hc\.": r"hc_\1_",
    r"input_layernorm": "attn_norm",
    r"post_attention_layernorm": "ffn_norm",
    r"\.self_attn\.": ".attn.",
    r"\.mlp\.": ".ffn.",
    r"compressor\.indexer\.(scorer\.(?=weights_proj)|(?=q_b_proj))": "indexer.",
    r"compressor\.indexer": "indexer.compressor",
    r"compressor\.kv_norm": "compressor.norm",
    r"compressor\.gate_proj": "compressor.wgate",
    r"position_bias": "ape",
    r"sinks": "attn_sink",
    r"q_a_norm": "q_norm",
    r"(kv|[qo]_[ab])_proj": r"w\1",
    r"gate_proj": "w1",
    r"down_proj": "w2",
    r"up_proj": "w3",
    r"e_score_correction_bias": "bias",
}


def store_as_published(folder: Path) -> None:
    def change(tensors: Tensors) -> Tensors:
        published = renamed(unstacked(tensors), PUBLISHED_NAMES)
        return {name: t.float() if name.endswith(("_fn", "_sink")) else t for name, t in published.items()}

    rewrite_tensors(folder, change)


def draw_hash_tables(model: Model) -> None:
    for name, table in model.named_buffers():
        if name.endswith("tid2eid"):
            orders = torch.rand(len(table), model.config.n_routed_experts).argsort()
            table.copy_(orders[:, : table.shape[1]])


def sizes(*, vocab: int, hidden: int, layers: int, streams: int) -> dict[str, Any]:
    return {
        "vocab_size": vocab,
        "hidden_size": hidden,
        "num_hidden_layers": layers,
        "hc_mult": streams,
        "max_position_embeddings": 4096,
        "bos_token_id": 0,
        "eos_token_id": 1,
    }


def attention(
    *, heads: int, size: int, rotary: int, queries: int, groups: int, outputs: int, window: int
) -> dict[str, Any]:
    return {
        "num_attention_heads": heads,
        "num_key_value_heads": 1,
        "head_dim": size,
        "qk_rope_head_dim": rotary,
        "q_lora_rank": queries,
        "o_groups": groups,
        "o_lora_rank": outputs,
        "sliding_window": window,
    }


def experts(*, count: int, top_k: int, size: int, scale: float, limit: float, hashed: int) -> dict[str, Any]:
    return {
        "n_routed_experts": count,
        "num_experts_per_tok": top_k,
        "moe_intermediate_size": size,
        "n_shared_experts": 1,
        "routed_scaling_factor": scale,
        "swiglu_limit": limit,
        "num_hash_layers": hashed,
    }


MODELS = {
    # The last of compress_ratios is the head's.
    "deepseek-v4": Fixture(
        "deepseek_v4",
        sizes(vocab=131, hidden=26, layers=3, streams=4)
        | attention(heads=4, size=16, rotary=6, queries=13, groups=2, outputs=9, window=19)
        | experts(count=5, top_k=2, size=9, scale=1.5, limit=1.0, hashed=1)
        | indexer(heads=6, size=10, top_k=7)
        | published_yarn(100)
        | {"compress_ratios": [0, 4, 128, 0], "compress_rope_theta": 1600}
        | {"hc_eps": 1e-6, "hc_sinkhorn_iters": 20, "num_nextn_predict_layers": 1, "torch_dtype": "bfloat16"}
        | {"scoring_func": "sqrtsoftplus", "topk_method": "noaux_tc", "norm_topk_prob": True},
        save_options=NATIVE_NAMES,
        has_published_config=True,
        adjust_weights=draw_hash_tables,
        wired_head=DeepseekV4Head,
        finishing_steps=(store_as_published,),
    ),
    # So few rounds leave Sinkhorn's rows unsettled, so that their number and order count.
    "deepseek-v4-saved": Fixture(
        "deepseek_v4",
        sizes(vocab=139, hidden=29, layers=4, streams=4)
        | attention(heads=6, size=16, rotary=4, queries=15, groups=3, outputs=7, window=16)
        | experts(count=6, top_k=3, size=7, scale=2.5, limit=0.8, hashed=2)
        | indexer(heads=7, size=9, top_k=6)
        | published_yarn(300)
        | {"layer_types": [HEAVY, SPARSE, SLIDING, SPARSE], "compress_rates": {SPARSE: 4, HEAVY: 12}}
        | {"compress_rope_theta": 2500, "hc_sinkhorn_iters": 2, "hc_eps": 0.01},
        adjust_weights=draw_hash_tables,
    ),
    "deepseek-v4-stacked": Fixture(
        "deepseek_v4",
        sizes(vocab=127, hidden=31, layers=3, streams=3)
        | attention(heads=4, size=20, rotary=10, queries=11, groups=4, outputs=5, window=7)
        | experts(count=4, top_k=2, size=11, scale=1.2, limit=1.3, hashed=0)
        | indexer(heads=6, size=12, top_k=9)
        | {"layer_types": [SPARSE, HEAVY, SLIDING], "compress_rates": {SPARSE: 3, HEAVY: 10}}
        | {"mlp_layer_types": ["moe", "hash_moe", "moe"], "rope_theta": 200, "compress_rope_theta": 900}
        | {"hc_sinkhorn_iters": 5, "rms_norm_eps": 0.02},
        save_options=NATIVE_NAMES,
        adjust_weights=draw_hash_tables,
        prompt_lengths=(5, 70, 150),
    ),
}
