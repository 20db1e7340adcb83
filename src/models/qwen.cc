#include <functional>

#include "models/backbone.h"
#include "models/qwen_vision.h"

// Qwen2 is Llama with biases on queries, keys and values. Qwen3 trades them for a norm on each head.
// Qwen3-MoE has experts in place of most MLPs. Qwen3-VL is either of those with images among its tokens.
namespace moraine::families {
namespace {

using FeedForward = std::function<Value(const Scope& scope, Value x, int layer)>;

struct Variant {
  AttentionSpec heads;
  std::function<bool(int layer)> has_window;
  FeedForward feed_forward;
};

Value qwen_layers(const Scope& body, const Config& config, Variant variant, Value embeddings) {
  std::optional<int> window;
  if (config.get("use_sliding_window", false) && !config.is_null("sliding_window")) {
    window = config.size("sliding_window", 4096);
  }

  const Value angles = add_angles(body.graph, rope_angles(config, variant.heads.head_dim));
  ResidualStream hidden(embeddings, NormSpec::rms(config));
  for (int i = 0; i < config.size("num_hidden_layers"); ++i) {
    const Scope layer = body / "layers" / i;
    variant.heads.window = variant.has_window(i) ? window : std::nullopt;
    hidden += attention(layer / "self_attn", hidden.norm(layer / "input_layernorm"), angles, variant.heads);
    hidden += variant.feed_forward(layer / "mlp", hidden.norm(layer / "post_attention_layernorm"), i);
  }
  return hidden.norm(body / "norm");
}

Outputs qwen(const Scope& root, const Config& config, const Variant& variant) {
  Vocabulary vocabulary(root, config);
  return {vocabulary.logits(qwen_layers(root / "model", config, variant, vocabulary.embed()))};
}

Backbone qwen_backbone(const Scope& root, const Config& config, const Variant& variant) {
  return decoder_backbone(root, config,
                          [&](const Scope& body, Value x) { return qwen_layers(body, config, variant, x); });
}

bool is_sliding_layer(const Config& config, int layer) {
  if (config.has("layer_types")) return has_layer_type(config, layer, "sliding_attention");
  return layer >= config.get("max_window_layers", 28);
}

Outputs with_images(const QwenVision& model, const AttentionSpec& heads, const FeedForward& feed_forward) {
  const Config& config = model.text;
  GraphBuilder& graph = model.body.graph;
  Vocabulary vocabulary = model.vocabulary();
  const Value angles =
      add_angles(graph, on_three_axes(rope_angles(config, heads.head_dim, 500'000), config, {24, 20, 20}));
  ResidualStream hidden(model.with_image_embeddings(graph, vocabulary.embed()), NormSpec::rms(config));
  for (int i = 0; i < config.size("num_hidden_layers"); ++i) {
    const Scope layer = model.body / "layers" / i;
    hidden += attention(layer / "self_attn", hidden.norm(layer / "input_layernorm"), angles, heads);
    const Value update = feed_forward(layer / "mlp", hidden.norm(layer / "post_attention_layernorm"), i);
    hidden += model.with_deepstack_feature(update, i);
  }
  return model.finish({vocabulary.logits(hidden.norm(model.body / "norm"))});
}

AttentionSpec normed_heads(const Config& config, std::optional<int> default_head_dim = std::nullopt) {
  AttentionSpec heads(config, default_head_dim);
  heads.head_norm = NormSpec::rms(config);
  return heads;
}

FeedForward only_mlps(const Config& config) {
  return
      [&config](const Scope& scope, Value x, int) { return mlp(scope, x, config.size("intermediate_size")); };
}

FeedForward mostly_experts(const Config& config, bool renormalize) {
  MoeSpec experts(config, "moe_intermediate_size");
  experts.route.renormalize = renormalize;
  return [&config, experts](const Scope& scope, Value x, int layer) {
    return has_experts(config, layer) ? moe(scope, x, experts)
                                      : mlp(scope, x, config.size("intermediate_size"));
  };
}

Variant dense(const Config& config, const AttentionSpec& heads) {
  return {.heads = heads,
          .has_window = [&](int layer) { return is_sliding_layer(config, layer); },
          .feed_forward = only_mlps(config)};
}

Variant qwen2_variant(const Config& config) {
  AttentionSpec heads(config);
  heads.has_qkv_bias = true;
  heads.has_output_bias = false;
  return dense(config, heads);
}

Variant qwen3_variant(const Config& config) { return dense(config, normed_heads(config, 128)); }

}  // namespace

Outputs qwen2(const Scope& root, const Config& config) { return qwen(root, config, qwen2_variant(config)); }

Outputs qwen3(const Scope& root, const Config& config) { return qwen(root, config, qwen3_variant(config)); }

Backbone qwen2_backbone(const Scope& root, const Config& config) {
  return qwen_backbone(root, config, qwen2_variant(config));
}

Backbone qwen3_backbone(const Scope& root, const Config& config) {
  return qwen_backbone(root, config, qwen3_variant(config));
}

Outputs qwen3_moe(const Scope& root, const Config& config) {
  return qwen(root, config,
              {.heads = normed_heads(config),
               .has_window = [](int) { return true; },
               .feed_forward = mostly_experts(config, config.get("norm_topk_prob", false))});
}

Outputs qwen3_vl(const Scope& root, const Config& config) {
  const QwenVision model(root, config, /*has_deepstack=*/true);
  return with_images(model, normed_heads(model.text, 128), only_mlps(model.text));
}

// transformers renormalises here whatever norm_topk_prob says.
Outputs qwen3_vl_moe(const Scope& root, const Config& config) {
  const QwenVision model(root, config, /*has_deepstack=*/true);
  return with_images(model, normed_heads(model.text), mostly_experts(model.text, /*renormalize=*/true));
}

}  // namespace moraine::families
