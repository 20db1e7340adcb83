#include "base/json.h"
#include "models/families.h"

// gpt-oss has sinks in its attention, a window in every other layer, and biases everywhere.
namespace moraine::families {
namespace {

Config gpt_oss_rope(const Config& config) {
  if (config.has("rope_parameters") || config.has("rope_scaling")) return config;
  return with_rope(config, {{"rope_type", "yarn"},
                            {"factor", 32},
                            {"truncate", false},
                            {"original_max_position_embeddings", 4096}});
}

}  // namespace

Outputs gpt_oss(const Scope& root, const Config& config) {
  AttentionSpec heads(config, 64);
  heads.has_qkv_bias = heads.has_output_bias = config.get("attention_bias", true);
  heads.has_sinks = true;
  MoeSpec experts(config, "intermediate_size");
  experts.router = "router";
  experts.has_biases = experts.is_interleaved = true;
  experts.activation = clamped_swiglu(config, 7);
  experts.activation.slope = config.get("swiglu_alpha", 1.702);
  experts.activation.up_offset = 1;

  Vocabulary vocabulary(root, config);
  const Value angles = add_angles(root.graph, rope_angles(gpt_oss_rope(config), heads.head_dim, 150'000));
  ResidualStream hidden(vocabulary.embed(), NormSpec::rms(config, 1e-5));
  for (int i = 0; i < config.size("num_hidden_layers"); ++i) {
    const Scope layer = root / "model.layers" / i;
    const bool slides =
        config.has("layer_types") ? has_layer_type(config, i, "sliding_attention") : i % 2 == 0;
    heads.window = slides ? std::optional(config.size("sliding_window", 128)) : std::nullopt;
    hidden += attention(layer / "self_attn", hidden.norm(layer / "input_layernorm"), angles, heads);
    hidden += moe(layer / "mlp", hidden.norm(layer / "post_attention_layernorm"), experts);
  }
  return {vocabulary.logits(hidden.norm(root / "model.norm"))};
}

}  // namespace moraine::families
