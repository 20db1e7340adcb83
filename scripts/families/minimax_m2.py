"""MiniMax-M2."""

from model_settings import NATIVE_NAMES, Fixture, rope, sizes

MODELS = {
    # The config promises MTP modules, as the published one does, and the files have none.
    "minimax-m2": Fixture(
        "minimax_m2",
        sizes(vocab=173, hidden=43, mlp=17, layers=2, heads=6, kv_heads=2, head_dim=20)
        | {"num_local_experts": 7, "num_experts_per_tok": 3, "shared_intermediate_size": 0}
        | {"scoring_func": "sigmoid", "use_routing_bias": True, "attn_type_list": [1, 1]}
        | {"rotary_dim": 10, "rope_theta": 5000, "use_qk_norm": True, "qk_norm_type": "per_layer"}
        | {"use_mtp": True, "num_mtp_modules": 3, "mtp_transformer_layers": 1, "dtype": "bfloat16"},
        has_published_config=True,
    ),
    "minimax-m2-stacked": Fixture(
        "minimax_m2",
        sizes(vocab=139, hidden=35, mlp=13, layers=2, heads=4, kv_heads=4, head_dim=16)
        | {"num_local_experts": 5, "num_experts_per_tok": 2, "rms_norm_eps": 0.02}
        | rope("default", 800.0, partial_rotary_factor=0.75),
        save_options=NATIVE_NAMES,
    ),
}
