"""Kimi-K2.5, in bf16. The vision tower is there only to be passed over."""

from pathlib import Path
from typing import Any

from families.deepseek_v32 import PUBLISHED_ROUTING, published_yarn
from model_settings import NATIVE_NAMES, Fixture, experts, latents, rope, sizes
from stored_tensors import renamed, rewrite_tensors

TOWER = {"hidden_size": 8, "intermediate_size": 6, "num_attention_heads": 2, "num_hidden_layers": 1}
VISION = TOWER | {"patch_size": 2, "pos_emb_height": 2, "pos_emb_width": 2}

# From what save_pretrained writes, which gives the language model's layers the name of the tower's.
PUBLISHED_NAMES = {
    r"^language_model\.model\.blocks": "language_model.model.layers",
    r"^model\.mm_projector": "mm_projector",
    r"encoder\.patch_embed": "patch_embed",
}


def store_as_published(folder: Path) -> None:
    rewrite_tensors(folder, lambda tensors: renamed(tensors, PUBLISHED_NAMES))


def wrapped(text: dict[str, Any]) -> dict[str, Any]:
    return {
        "text_config": text,
        "vision_config": VISION,
        "projection_hidden_size": TOWER["hidden_size"],
        "image_token_id": text["vocab_size"] - 1,
    }


MODELS = {
    # transformers does not read the tower's sizes from their published keys, so both kinds are here.
    "kimi-k25": Fixture(
        "kimi_k25",
        wrapped(
            sizes(vocab=149, hidden=39, mlp=43, layers=2, heads=4, kv_heads=4)
            | latents(queries=18, keys=15, plain=9, rotary=6, values=7)
            | experts(count=7, top_k=3, size=11, shared=1, groups=(1, 1), scale=2.827, dense=1)
            | published_yarn(5000.0, mscale=1.0, mscale_all_dim=1.0)
            | PUBLISHED_ROUTING
            | {"architectures": ["DeepseekV3ForCausalLM"], "model_type": "kimi_k2", "dtype": "bfloat16"}
            | {"num_nextn_predict_layers": 0, "rms_norm_eps": 1e-5, "tie_word_embeddings": False}
        )
        | {"vision_config": VISION | {f"vt_{key}": value for key, value in TOWER.items()}}
        | {"architectures": ["KimiK25ForConditionalGeneration"], "media_placeholder_token_id": 148}
        | {"eos_token_id": 2, "tie_word_embeddings": False, "dtype": "bfloat16"},
        has_published_config=True,
        finishing_steps=(store_as_published,),
    ),
    "kimi-k25-saved": Fixture(
        "kimi_k25",
        wrapped(
            sizes(vocab=113, hidden=27, mlp=31, layers=2, heads=4, kv_heads=4)
            | latents(queries=12, keys=11, plain=6, rotary=4, values=5)
            | experts(count=4, top_k=2, size=9, shared=1, groups=(1, 1), scale=2.0, dense=1)
            | rope("default", 300.0)
        )
        | {"tie_word_embeddings": False},
        prompt_lengths=(5, 70, 150),
    ),
    # The wrapper ties the output head unless told not to, whatever text_config says.
    "kimi-k25-stacked": Fixture(
        "kimi_k25",
        wrapped(
            sizes(vocab=131, hidden=33, mlp=37, layers=2, heads=6, kv_heads=6)
            | latents(queries=14, keys=17, plain=7, rotary=4, values=9)
            | experts(count=5, top_k=2, size=13, shared=2, groups=(1, 1), scale=1.5, dense=1)
            | rope("default", 700.0)
        ),
        save_options=NATIVE_NAMES,
        prompt_lengths=(5, 70, 150),
    ),
}
