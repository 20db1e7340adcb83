"""gpt-oss, with experts in bf16. The limits are low enough to clamp a good share of the activations."""

from model_settings import Fixture, sizes

YARN = {"rope_type": "yarn", "beta_fast": 32.0, "beta_slow": 1.0, "truncate": False}

MODELS = {
    "gpt-oss": Fixture(
        "gpt_oss",
        sizes(vocab=163, hidden=38, mlp=21, layers=4, heads=6, kv_heads=2, head_dim=14)
        | {"num_local_experts": 5, "num_experts_per_tok": 2, "experts_per_token": 2, "swiglu_limit": 1.0}
        | {"layer_types": ["sliding_attention", "full_attention"] * 2, "sliding_window": 19}
        | {
            "rope_theta": 1500,
            "rope_scaling": YARN | {"factor": 16.0, "original_max_position_embeddings": 256},
        }
        | {"initial_context_length": 256, "attention_bias": True, "rms_norm_eps": 1e-5},
        has_published_config=True,
    ),
    # The experts' matrices are square, so that their shape does not tell which way they lie.
    "gpt-oss-saved": Fixture(
        "gpt_oss",
        sizes(vocab=151, hidden=29, mlp=29, layers=3, heads=4, kv_heads=1, head_dim=18)
        | {"num_local_experts": 6, "num_experts_per_tok": 3, "swiglu_limit": 0.7, "swiglu_alpha": 1.2}
        | {"layer_types": ["full_attention", "sliding_attention", "sliding_attention"], "sliding_window": 32}
        | {"rope_parameters": YARN | {"factor": 8.0, "original_max_position_embeddings": 512}},
    ),
}
