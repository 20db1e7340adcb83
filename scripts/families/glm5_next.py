"""GLM-5.3-Flash. The vision tower is there only to be passed over."""

from typing import Any

from families.deepseek_v32 import PUBLISHED_ROUTING, indexer
from model_settings import NATIVE_NAMES, Fixture, experts, latents, sizes
from wired_heads import IndexedHead

LINEAR = "linear_attention"


def wrapped(text: dict[str, Any]) -> dict[str, Any]:
    keys = [f"{medium}{part}_token_id" for medium in ("image", "video") for part in ("", "_start", "_end")]
    vision = {"depth": 1, "hidden_size": 8, "num_heads": 2, "intermediate_size": 6, "patch_size": 2}
    vision |= {"out_hidden_size": text["hidden_size"], "projection_intermediate_size": 6}
    return {
        "text_config": text | {"model_type": "glm5_next_text", "pad_token_id": 0, "dtype": "bfloat16"},
        "vision_config": {"model_type": "glm5_next_vision", **vision},
        "tie_word_embeddings": False,
        **{key: text["vocab_size"] - 1 - index for index, key in enumerate(keys)},
    }


MODELS = {
    "glm5-next": Fixture(
        "glm5_next",
        wrapped(
            sizes(vocab=137, hidden=28, mlp=33, layers=3, heads=4, kv_heads=4, head_dim=0, qk_head_dim=11)
            | latents(queries=17, keys=14, plain=11, rotary=0, values=9)
            | experts(count=6, top_k=2, size=9, shared=1, groups=(1, 1), scale=2.5, dense=1)
            | indexer(heads=6, size=10, top_k=24)
            | PUBLISHED_ROUTING
            | {"layer_types": [LINEAR, "deepseek_sparse_attention", LINEAR], "indexer_types": ["full"] * 3}
            | {"mlp_layer_types": ["dense", "sparse", "sparse"], "swiglu_limit": 1.0}
            | {"index_kpool": 4, "index_kpool_always_select_tail": True, "index_kpool_compress": True}
            | {"indexer_rope_interleave": True, "index_share_for_mtp_iteration": True, "mla_use_nope": True}
            | {"mhc": True, "hc_mult": 4, "hc_eps": 1e-6, "hc_sinkhorn_iters": 20}
            | {"num_nextn_predict_layers": 1, "rms_norm_eps": 1e-5}
            | {
                "linear_attn_config": {
                    "num_heads": 4,
                    "head_dim": 7,
                    "short_conv_kernel_size": 4,
                    "gate_lower_bound": -3.0,
                    "kda_layers": [0, 2],
                    "full_attn_layers": [1],
                }
            }
        ),
        has_published_config=True,
        wired_head=IndexedHead,
    ),
    # Without a lower bound the forget gate is a softplus. Attention's norms take the config's epsilon.
    "glm5-next-stacked": Fixture(
        "glm5_next",
        wrapped(
            sizes(vocab=127, hidden=31, mlp=27, layers=3, heads=4, kv_heads=4)
            | latents(queries=13, keys=16, plain=8, rotary=0, values=10)
            | experts(count=8, top_k=3, size=7, shared=2, groups=(1, 2), scale=1.5, dense=0)
            | indexer(heads=7, size=9, top_k=15)
            | {
                "layer_types": [LINEAR] + ["indexed_attention"] * 2,
                "indexer_types": ["full", "full", "shared"],
            }
            | {"mlp_layer_types": ["sparse", "dense", "sparse"], "swiglu_limit": 0.8, "index_kpool": 3}
            | {"linear_num_heads": 6, "linear_head_dim": 5, "linear_conv_kernel_dim": 3}
            | {"linear_lower_bound": None, "rms_norm_eps": 0.02}
            | {"hc_mult": 3, "hc_eps": 0.01, "hc_sinkhorn_iters": 2}
        ),
        save_options=NATIVE_NAMES,
        prompt_lengths=(5, 70, 150),
    ),
}
