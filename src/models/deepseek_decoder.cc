#include "models/deepseek_decoder.h"

#include <fmt/core.h>

#include "layers/draft_head.h"

namespace moraine::families {
namespace {

std::optional<Value> angles_if_any(GraphBuilder& graph, const DeepseekLayers& layers) {
  return layers.rope ? std::optional(add_angles(graph, *layers.rope)) : std::nullopt;
}

// `root` has the graph of the draft head.
Outputs draft_head(const Scope& root, const Scope& layer, const Vocabulary& target,
                   const DeepseekLayers& layers) {
  Vocabulary vocabulary(target, layer);
  const std::optional<Value> angles = angles_if_any(root.graph, layers);
  ResidualStream hidden(draft_input(root, layer, vocabulary.embed(), layers.norm), layers.norm);
  hidden += layers.attention(layer / "self_attn", hidden.norm(layer / "input_layernorm"), angles);
  hidden += moe(layer / "mlp", hidden.norm(layer / "post_attention_layernorm"), layers.experts);
  const Value normed = hidden.norm(layer / "shared_head.norm");
  return {vocabulary.logits(normed), normed};
}

}  // namespace

Value DeepseekLayers::feed_forward(const Scope& layer, Value x, const Config& config) const {
  const bool is_dense =
      config.has("mlp_layer_types")
          ? type_of_layer(config, "mlp_layer_types", layer.layer.value(), {"dense", "sparse"}) == "dense"
          : layer.layer < num_dense_layers;
  if (!is_dense) return moe(layer / "mlp", x, experts);
  return mlp(layer / "mlp", x, config.size("intermediate_size"), experts.shared_have_biases,
             experts.activation);
}

Outputs DeepseekLayers::with_draft_head(Value normed, Vocabulary vocabulary, const Scope& body,
                                        const Config& config) const {
  return {.logits = vocabulary.logits(normed),
          .hidden = normed,
          .draft =
              [layers = *this, vocabulary, config, place = body.prefix](const Scope& root) {
                return draft_head(root, draft_layer(root / place, config), vocabulary, layers);
              },
          .draft_tensor_prefixes = draft_tensor_prefixes(body, config)};
}

Outputs DeepseekLayers::decoder(Vocabulary vocabulary, const Scope& body, const Config& config) const {
  if (const int step = config.get("moe_layer_freq", 1); step != 1) {
    config.reject("moe_layer_freq", fmt::format("is {}, but must be 1 in this family", step));
  }
  const std::optional<Value> angles = angles_if_any(body.graph, *this);
  ResidualStream hidden(vocabulary.embed(), norm);
  for (int i = 0; i < config.size("num_hidden_layers"); ++i) {
    const Scope layer = body.either({"layers", "blocks"}) / i;
    hidden += attention(layer / "self_attn", hidden.norm(layer / "input_layernorm"), angles);
    hidden += feed_forward(layer, hidden.norm(layer / "post_attention_layernorm"), config);
  }
  return with_draft_head(hidden.norm(body / "norm"), vocabulary, body, config);
}

// transformers ignores some keys that DeepSeek's own code does not.
MoeSpec sigmoid_experts(const Config& config, int default_groups, int default_top_groups,
                        double default_scale) {
  config.require("scoring_func", "sigmoid");
  config.require("topk_method", "noaux_tc");
  MoeSpec experts(config, "moe_intermediate_size");
  experts.route.scoring = op::Route::Scoring::sigmoid;
  experts.route.renormalize = config.get("norm_topk_prob", !config.is_null("norm_topk_prob"));
  experts.route.scale = config.get("routed_scaling_factor", default_scale);
  experts.limit_to_groups(config, default_groups, default_top_groups);
  experts.add_shared_experts(config, 1);
  return experts;
}

}  // namespace moraine::families
