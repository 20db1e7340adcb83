"""DeepSeek-V3.2, and GLM-5, whose layers may share an indexer."""

from pathlib import Path
from typing import Any

from model_settings import NATIVE_NAMES, Fixture, experts, latents, rope, sizes
from stored_tensors import Tensors, rewrite_tensors
from wired_heads import IndexedHead

PUBLISHED_ROUTING = {"scoring_func": "sigmoid", "topk_method": "noaux_tc", "norm_topk_prob": True}


def indexer(*, heads: int, size: int, top_k: int) -> dict[str, Any]:
    return {"index_n_heads": heads, "index_head_dim": size, "index_topk": top_k}


def published_yarn(theta: float, **rest: Any) -> dict[str, Any]:
    stretch = {"factor": 16, "original_max_position_embeddings": 256, "beta_fast": 32, "beta_slow": 1}
    return {"rope_theta": theta, "rope_scaling": {"type": "yarn", **stretch, **rest}}


def add_copies_for_head(folder: Path) -> None:
    """DeepSeek's head comes with copies of the embedding and the output head. GLM's has none."""

    def add(tensors: Tensors) -> Tensors:
        return tensors | {
            "model.layers.2.embed_tokens.weight": tensors["model.embed_tokens.weight"],
            "model.layers.2.shared_head.head.weight": tensors["lm_head.weight"],
        }

    rewrite_tensors(folder, add)


MODELS = {
    "deepseek-v32": Fixture(
        "deepseek_v32",
        sizes(vocab=151, hidden=38, mlp=45, layers=2, heads=4, kv_heads=4)
        | latents(queries=21, keys=17, plain=9, rotary=6, values=7)
        | experts(count=8, top_k=3, size=11, shared=1, groups=(2, 4), scale=2.5, dense=1)
        | indexer(heads=7, size=14, top_k=13)
        | published_yarn(10_000, mscale=1.0, mscale_all_dim=1.0)
        | PUBLISHED_ROUTING
        | {"moe_layer_freq": 1, "num_nextn_predict_layers": 1, "torch_dtype": "bfloat16"},
        has_published_config=True,
        wired_head=IndexedHead,
        finishing_steps=(add_copies_for_head,),
    ),
    # mlp_layer_types overrules first_k_dense_replace. The norms inside attention keep their own epsilon.
    "deepseek-v32-stacked": Fixture(
        "deepseek_v32",
        sizes(vocab=131, hidden=33, mlp=39, layers=2, heads=6, kv_heads=6)
        | latents(queries=16, keys=13, plain=7, rotary=8, values=10)
        | experts(count=5, top_k=2, size=9, shared=2, groups=(1, 1), scale=1.5, dense=3)
        | indexer(heads=6, size=11, top_k=8)
        | rope("default", 600.0)
        | {"mlp_layer_types": ["sparse", "dense"], "rms_norm_eps": 0.02, "norm_topk_prob": False},
        save_options=NATIVE_NAMES,
        prompt_lengths=(5, 70, 150),
    ),
    # The published head_dim is the part of a key that is not rotated.
    "glm-5": Fixture(
        "glm_moe_dsa",
        sizes(vocab=143, hidden=34, mlp=41, layers=4, heads=4, kv_heads=4, head_dim=10, qk_head_dim=14)
        | latents(queries=19, keys=15, plain=10, rotary=4, values=11)
        | experts(count=6, top_k=2, size=9, shared=1, groups=(1, 1), scale=2.5, dense=2)
        | indexer(heads=9, size=12, top_k=11)
        | rope("default", 8000)
        | PUBLISHED_ROUTING
        | {
            "indexer_types": ["full", "shared", "full", "shared"],
            "mlp_layer_types": ["dense"] * 2 + ["sparse"] * 2,
        }
        | {"index_topk_freq": 2, "index_skip_topk_offset": 1, "index_topk_pattern": None}
        | {"rope_interleave": True, "indexer_rope_interleave": True, "index_share_for_mtp_iteration": True}
        | {"moe_router_dtype": "float32", "num_nextn_predict_layers": 1, "dtype": "bfloat16"},
        has_published_config=True,
        wired_head=IndexedHead,
    ),
    # No key says that the indexer's rotary pairs are neighbours.
    "glm-5-stacked": Fixture(
        "glm_moe_dsa",
        sizes(vocab=127, hidden=31, mlp=37, layers=3, heads=4, kv_heads=4)
        | latents(queries=14, keys=18, plain=7, rotary=6, values=8)
        | experts(count=5, top_k=2, size=10, shared=1, groups=(1, 1), scale=1.8, dense=1)
        | indexer(heads=8, size=9, top_k=16)
        | rope("default", 500.0)
        | {"indexer_types": ["full", "shared", "shared"], "attention_bias": True},
        save_options=NATIVE_NAMES,
        prompt_lengths=(5, 70, 150),
    ),
}
