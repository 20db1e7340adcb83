#include "models/families.h"

// Mixtral's shape, with a fixed multiplier on the embeddings, the scores, each branch and the logits.
namespace moraine::families {

Outputs granite_moe(const Scope& root, const Config& config) {
  GraphBuilder& graph = root.graph;
  AttentionSpec heads(config);
  heads.scale = config.get("attention_multiplier", 1.0);
  MoeSpec experts(config, "intermediate_size");
  // transformers 5 renames the router, and may save it so.
  experts.router = root.contains("model.layers.0.block_sparse_moe.router.weight") ? "router" : "router.layer";
  const auto damped = [&](Value branch) {
    return graph.scale(branch, config.get("residual_multiplier", 1.0));
  };

  Vocabulary vocabulary(root, config);
  const Value angles = add_angles(graph, rope_angles(config, heads.head_dim));
  const Value embeddings = graph.scale(vocabulary.embed(), config.get("embedding_multiplier", 1.0));
  ResidualStream hidden(embeddings, NormSpec::rms(config));
  for (int i = 0; i < config.size("num_hidden_layers"); ++i) {
    const Scope layer = root / "model.layers" / i;
    hidden += damped(attention(layer / "self_attn", hidden.norm(layer / "input_layernorm"), angles, heads));
    hidden +=
        damped(moe(layer / "block_sparse_moe", hidden.norm(layer / "post_attention_layernorm"), experts));
  }
  return {graph.scale(vocabulary.logits(hidden.norm(root / "model.norm")),
                      1 / config.get("logits_scaling", 1.0))};
}

}  // namespace moraine::families
