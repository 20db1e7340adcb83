#include "models/qwen_hybrid.h"

#include "layers/linear.h"

namespace moraine::families {

QwenHybrid::QwenHybrid(const Config& config, FeedForward feed_forward, double default_rotary_part)
    : config(config),
      norm{NormSpec::rms(config).epsilon, NormSpec::Kind::rms_from_one},
      heads(config, 256),
      linear_heads(DeltaAttentionSpec::of_qwen(config, norm.epsilon)),
      rope(on_three_axes(partial_rope_angles(config, heads.head_dim, default_rotary_part), config,
                         {11, 11, 10})),
      feed_forward(std::move(feed_forward)) {
  config.require("attn_output_gate", true);
  heads.head_norm = norm;
  heads.has_output_gate = true;
}

QwenHybrid::FeedForward QwenHybrid::mlps(const Config& config) {
  return [config](const Scope& scope, Value x) { return mlp(scope, x, config.size("intermediate_size")); };
}

QwenHybrid::FeedForward QwenHybrid::experts(const Config& config, bool renormalize) {
  MoeSpec spec(config, "moe_intermediate_size");
  spec.route.renormalize = renormalize;
  return [spec, shared_size = config.size("shared_expert_intermediate_size")](const Scope& scope, Value x) {
    const Value routed = moe(scope, x, spec);
    const Value gate = linear(scope, x, MatrixRole::gate, {{"shared_expert_gate", 1}});
    const Value shared = mlp(scope / "shared_expert", x, shared_size);
    return scope.graph.apply(op::Add{}, routed, scope.graph.apply(op::SigmoidMul{}, shared, gate));
  };
}

bool QwenHybrid::is_linear(int layer, bool is_sparse) const {
  if (!config.has("layer_types")) return (layer + 1) % config.size("full_attention_interval", 4) != 0;
  if (!is_sparse) return has_layer_type(config, layer, "linear_attention");
  return type_of_layer(config, "layer_types", layer,
                       {"linear_attention", "indexed_attention", "qwen_sparse_attention",
                        "full_attention"}) == "linear_attention";
}

}  // namespace moraine::families
