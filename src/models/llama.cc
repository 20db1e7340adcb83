#include "models/families.h"

namespace moraine::families {

Outputs llama(const Scope& root, const Config& config) {
  const AttentionSpec heads(config);
  const int mlp_size = config.size("intermediate_size");
  const bool mlp_bias = config.get("mlp_bias", false);

  Vocabulary vocabulary(root, config);
  const Value angles = add_angles(root.graph, rope_angles(config, heads.head_dim));
  ResidualStream hidden(vocabulary.embed(), NormSpec::rms(config));
  for (int i = 0; i < config.size("num_hidden_layers"); ++i) {
    const Scope layer = root / "model.layers" / i;
    hidden += attention(layer / "self_attn", hidden.norm(layer / "input_layernorm"), angles, heads);
    hidden += mlp(layer / "mlp", hidden.norm(layer / "post_attention_layernorm"), mlp_size, mlp_bias);
  }
  return {vocabulary.logits(hidden.norm(root / "model.norm"))};
}

}  // namespace moraine::families
