#include <fmt/core.h>

#include <algorithm>
#include <functional>

#include "models/families.h"

// Qwen2 is Llama with biases on queries, keys and values. Qwen3 trades them for a norm on each head.
// Qwen3-MoE has experts in place of most MLPs.
namespace moraine::families {
namespace {

struct Variant {
  AttentionSpec heads;
  std::function<bool(int layer)> has_window;
  std::function<Value(const Scope& scope, Value x, int layer)> feed_forward;
};

float norm_epsilon(const Config& config) { return static_cast<float>(config.get("rms_norm_eps", 1e-6)); }

Outputs qwen(const Scope& root, const Config& config, Variant variant) {
  std::optional<int> window;
  if (config.get("use_sliding_window", false) && !config.is_null("sliding_window")) {
    window = config.size("sliding_window", 4096);
  }

  Vocabulary vocabulary(root, config);
  const Value angles = root.graph.rope_angles(rope_angles(config, variant.heads.head_dim));
  ResidualStream hidden(vocabulary.embed(), norm_epsilon(config));
  for (int i = 0; i < config.size("num_hidden_layers"); ++i) {
    const Scope layer = root / "model.layers" / i;
    variant.heads.window = variant.has_window(i) ? window : std::nullopt;
    hidden += attention(layer / "self_attn", hidden.norm(layer / "input_layernorm"), angles, variant.heads);
    hidden += variant.feed_forward(layer / "mlp", hidden.norm(layer / "post_attention_layernorm"), i);
  }
  return {vocabulary.logits(hidden.norm(root / "model.norm"))};
}

bool is_sliding_layer(const Config& config, int layer) {
  const auto types = config.find<std::vector<std::string>>("layer_types");
  if (!types) return layer >= config.get("max_window_layers", 28);
  if (layer >= std::ssize(*types)) {
    config.reject("layer_types", fmt::format("has no entry for layer {}", layer));
  }
  const std::string& type = (*types)[layer];
  if (type != "full_attention" && type != "sliding_attention") {
    config.reject("layer_types",
                  fmt::format("has \"{}\", which is neither full_attention nor sliding_attention", type));
  }
  return type == "sliding_attention";
}

Variant dense(const Config& config, const AttentionSpec& heads) {
  return {.heads = heads,
          .has_window = [&](int layer) { return is_sliding_layer(config, layer); },
          .feed_forward = [&](const Scope& scope, Value x,
                              int) { return mlp(scope, x, config.size("intermediate_size")); }};
}

}  // namespace

Outputs qwen2(const Scope& root, const Config& config) {
  AttentionSpec heads(config);
  heads.has_qkv_bias = true;
  heads.has_output_bias = false;
  return qwen(root, config, dense(config, heads));
}

Outputs qwen3(const Scope& root, const Config& config) {
  AttentionSpec heads(config, 128);
  heads.head_norm_epsilon = norm_epsilon(config);
  return qwen(root, config, dense(config, heads));
}

Outputs qwen3_moe(const Scope& root, const Config& config) {
  AttentionSpec heads(config);
  heads.head_norm_epsilon = norm_epsilon(config);
  MoeSpec experts(config, "moe_intermediate_size");
  experts.route.renormalize = config.get("norm_topk_prob", false);
  const auto dense_layers = config.get("mlp_only_layers", std::vector<int>());
  const int sparse_step = config.size("decoder_sparse_step", 1);

  const auto feed_forward = [&](const Scope& scope, Value x, int layer) {
    const bool is_sparse = (layer + 1) % sparse_step == 0 && std::ranges::count(dense_layers, layer) == 0;
    return is_sparse ? moe(scope, x, experts) : mlp(scope, x, config.size("intermediate_size"));
  };
  return qwen(root, config,
              {.heads = heads, .has_window = [](int) { return true; }, .feed_forward = feed_forward});
}

}  // namespace moraine::families
