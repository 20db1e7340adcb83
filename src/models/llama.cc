#include "models/backbone.h"
#include "models/families.h"

namespace moraine::families {
namespace {

Value llama_layers(const Scope& body, const Config& config, Value embeddings) {
  const AttentionSpec heads(config);
  const int mlp_size = config.size("intermediate_size");
  const bool mlp_bias = config.get("mlp_bias", false);

  const Value angles = add_angles(body.graph, rope_angles(config, heads.head_dim));
  ResidualStream hidden(embeddings, NormSpec::rms(config));
  for (int i = 0; i < config.size("num_hidden_layers"); ++i) {
    const Scope layer = body / "layers" / i;
    hidden += attention(layer / "self_attn", hidden.norm(layer / "input_layernorm"), angles, heads);
    hidden += mlp(layer / "mlp", hidden.norm(layer / "post_attention_layernorm"), mlp_size, mlp_bias);
  }
  return hidden.norm(body / "norm");
}

}  // namespace

Outputs llama(const Scope& root, const Config& config) {
  Vocabulary vocabulary(root, config);
  return {vocabulary.logits(llama_layers(root / "model", config, vocabulary.embed()))};
}

Backbone llama_backbone(const Scope& root, const Config& config) {
  return decoder_backbone(root, config,
                          [&](const Scope& body, Value x) { return llama_layers(body, config, x); });
}

}  // namespace moraine::families
