#include "models/families.h"

namespace moraine::families {

Outputs mixtral(const Scope& root, const Config& config) {
  AttentionSpec heads(config);
  heads.has_qkv_bias = heads.has_output_bias = false;
  if (config.has("sliding_window")) heads.window = config.size("sliding_window");
  const MoeSpec experts(config, "intermediate_size");
  // transformers 5 renames the block, and may save it so.
  const auto* block = root.contains("model.layers.0.mlp.gate.weight") ? "mlp" : "block_sparse_moe";

  Vocabulary vocabulary(root, config);
  const Value angles = add_angles(root.graph, rope_angles(config, heads.head_dim, 1e6));
  ResidualStream hidden(vocabulary.embed(), NormSpec::rms(config, 1e-5));
  for (int i = 0; i < config.size("num_hidden_layers"); ++i) {
    const Scope layer = root / "model.layers" / i;
    hidden += attention(layer / "self_attn", hidden.norm(layer / "input_layernorm"), angles, heads);
    hidden += moe(layer / block, hidden.norm(layer / "post_attention_layernorm"), experts);
  }
  return {vocabulary.logits(hidden.norm(root / "model.norm"))};
}

}  // namespace moraine::families
