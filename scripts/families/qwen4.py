"""Qwen4's language models alone. make_vision_fixtures.py has the published form, with an encoder."""

from typing import Any

from families.qwen3_next import delta_net, qwen_experts
from model_settings import NATIVE_NAMES, Fixture, rope, sizes
from wired_heads import Qwen4Head


def streams(*, count: int, rank: int) -> dict[str, Any]:
    return {"hc_count": count, "hc_lowrank": rank}


def indexer(*, heads: int, size: int, budget: int, block: int) -> dict[str, Any]:
    return {
        "indexer_n_heads": heads,
        "indexer_kv_heads": 1,
        "indexer_head_dim": size,
        "indexer_budget": budget,
        "indexer_compress_ratio": block,
    }


def ngrams(*, layers: list[int], size: int, heads: int, width: int, rows: int, shards: int) -> dict[str, Any]:
    """`layers` count from 1. `heads` is for each length of n-gram, and `rows` about those of one head."""
    return {
        "ple_layer_ids": layers,
        "ngram_size": size,
        "heads_per_ngram": heads,
        "ple_embed_dim": width,
        "ngram_vocab_size_base": rows,
        "split_ngram_parts": shards,
    }


MODELS = {
    # Two tables, in more than ten shards of which the last is short. Only the first eos token ends n-grams.
    "qwen4-exp": Fixture(
        "qwen4_exp_text",
        sizes(vocab=127, hidden=26, mlp=1, layers=3, heads=4, kv_heads=2, head_dim=16)
        | delta_net(key_heads=2, value_heads=4, keys=7, values=5, taps=4)
        | qwen_experts(count=5, top_k=2, size=9, shared_size=11)
        | streams(count=4, rank=5)
        | indexer(heads=5, size=10, budget=20, block=4)
        | ngrams(layers=[1, 2], size=3, heads=2, width=12, rows=41, shards=11)
        | rope("default", 400.0, partial_rotary_factor=0.5, mrope_section=[2, 1, 1], mrope_interleaved=True)
        | {"full_attention_interval": 3, "output_gate_type": "sigmoid", "eos_token_id": [7, 2]}
        | {"mtp_num_hidden_layers": 1},
        wired_head=Qwen4Head,
    ),
    # The table is whole, and the delta rule's gate is the default, SiLU.
    "qwen4-moe-stacked": Fixture(
        "qwen4_moe_text",
        sizes(vocab=139, hidden=29, mlp=1, layers=3, heads=4, kv_heads=1, head_dim=12)
        | delta_net(key_heads=4, value_heads=4, keys=6, values=7, taps=3)
        | qwen_experts(count=6, top_k=3, size=7, shared_size=10)
        | streams(count=3, rank=7)
        | indexer(heads=6, size=13, budget=18, block=3)
        | ngrams(layers=[2], size=4, heads=1, width=21, rows=60, shards=2)
        | rope("default", 900.0)
        | {"layer_types": ["indexed_attention", "linear_attention", "indexed_attention"]}
        | {"ple_conv_kernel_size": 3, "seed": 77, "make_ngram_vocab_size_divisible_by": 16}
        | {"norm_topk_prob": False, "rms_norm_eps": 0.01},
        save_options=NATIVE_NAMES,
    ),
    # The dense model has no n-gram layers.
    "qwen4": Fixture(
        "qwen4_text",
        sizes(vocab=131, hidden=31, mlp=37, layers=2, heads=6, kv_heads=2, head_dim=16)
        | delta_net(key_heads=2, value_heads=6, keys=8, values=5, taps=4)
        | streams(count=2, rank=9)
        | indexer(heads=7, size=8, budget=16, block=2)
        | rope("default", 700.0, partial_rotary_factor=0.25)
        | {"full_attention_interval": 2, "output_gate_type": "sigmoid", "tie_word_embeddings": True}
        | {"attention_bias": True, "mtp_num_hidden_layers": 1},
        wired_head=Qwen4Head,
    ),
}
