#include <fmt/core.h>

#include "layers/draft_head.h"
#include "layers/latent_attention.h"
#include "models/families.h"

// DeepSeek-V2 has latent attention and, after a few dense layers, shared experts beside the routed ones. V3
// routes by sigmoids and adds a draft head; Kimi-K2 is V3 in other sizes. GLM-4.5 is V3 with grouped-query
// attention. A setting that a config leaves out has transformers' default.
namespace moraine::families {
namespace {

struct SharedExpertsVariant {
  op::RopeAngles rope;
  std::function<Value(const Scope& scope, Value x, Value angles)> attention;
  MoeSpec experts;
  int num_shared_experts = 0;
  int num_dense_layers = 0;
  NormSpec norm;
  bool mlp_bias = false;
};

// transformers ignores these keys, but DeepSeek's own code does not.
void require_setting(const Config& config, std::string_view key, const std::string& wanted) {
  if (const auto value = config.get(key, wanted); value != wanted) {
    config.reject(key, fmt::format(R"(is "{}", but this family has only "{}")", value, wanted));
  }
}

int num_shared_experts(const Config& config, int fallback) {
  const int count = config.is_null("n_shared_experts") ? 0 : config.get("n_shared_experts", fallback);
  if (count < 0 || int64_t{count} * config.size("moe_intermediate_size") > 1 << 24) {
    config.reject("n_shared_experts", fmt::format("is {}, but they must have 0 to 2^24 channels", count));
  }
  return count;
}

Value routed_and_shared(const Scope& scope, Value x, const SharedExpertsVariant& variant) {
  const Value routed = moe(scope, x, variant.experts);
  const int shared_size = variant.num_shared_experts * variant.experts.intermediate_size;
  if (shared_size > 0) {
    return scope.graph.apply(op::Add{}, routed,
                             mlp(scope / "shared_experts", x, shared_size, variant.mlp_bias));
  }
  accept_empty_mlp(scope / "shared_experts", scope.graph.width(x));
  return routed;
}

// `root` has the graph of the draft head.
Outputs draft_head(const Scope& root, const Config& config, const Vocabulary& target,
                   const SharedExpertsVariant& variant) {
  const Scope layer = draft_layer(root, config);
  Vocabulary vocabulary(target, layer);
  const Value angles = add_angles(root.graph, variant.rope);
  ResidualStream hidden(draft_input(root, layer, vocabulary.embed(), variant.norm), variant.norm);
  hidden += variant.attention(layer / "self_attn", hidden.norm(layer / "input_layernorm"), angles);
  hidden += routed_and_shared(layer / "mlp", hidden.norm(layer / "post_attention_layernorm"), variant);
  const Value normed = hidden.norm(layer / "shared_head.norm");
  return {vocabulary.logits(normed), normed};
}

Outputs decoder(const Scope& root, const Config& config, const SharedExpertsVariant& variant) {
  if (const int step = config.get("moe_layer_freq", 1); step != 1) {
    config.reject("moe_layer_freq", fmt::format("is {}, but must be 1 in this family", step));
  }

  Vocabulary vocabulary(root, config);
  const Value angles = add_angles(root.graph, variant.rope);
  ResidualStream hidden(vocabulary.embed(), variant.norm);
  for (int i = 0; i < config.size("num_hidden_layers"); ++i) {
    const Scope layer = root / "model.layers" / i;
    hidden += variant.attention(layer / "self_attn", hidden.norm(layer / "input_layernorm"), angles);
    const Value x = hidden.norm(layer / "post_attention_layernorm");
    hidden += i < variant.num_dense_layers
                  ? mlp(layer / "mlp", x, config.size("intermediate_size"), variant.mlp_bias)
                  : routed_and_shared(layer / "mlp", x, variant);
  }
  const Value normed = hidden.norm(root / "model.norm");
  return {vocabulary.logits(normed), normed,
          [=](const Scope& draft_root) { return draft_head(draft_root, config, vocabulary, variant); }};
}

MoeSpec sigmoid_experts(const Config& config, int default_groups, int default_top_groups,
                        double default_scale) {
  require_setting(config, "scoring_func", "sigmoid");
  require_setting(config, "topk_method", "noaux_tc");
  MoeSpec experts(config, "moe_intermediate_size");
  experts.route.scoring = op::Route::Scoring::sigmoid;
  experts.route.renormalize = config.get("norm_topk_prob", !config.is_null("norm_topk_prob"));
  experts.route.scale = config.get("routed_scaling_factor", default_scale);
  experts.limit_to_groups(config, default_groups, default_top_groups);
  return experts;
}

MoeSpec softmax_experts(const Config& config) {
  require_setting(config, "scoring_func", "softmax");
  MoeSpec experts(config, "moe_intermediate_size");
  experts.route.renormalize = config.get("norm_topk_prob", false);
  experts.route.scale = config.get("routed_scaling_factor", 1.0);
  // DeepSeek's code either renormalises two weights or more, or scales them. vLLM does both.
  if (experts.route.renormalize && (experts.route.scale != 1 || experts.route.top_k == 1)) {
    config.reject(
        "norm_topk_prob",
        "is true beside a routed_scaling_factor other than 1 or one expert a token, which DeepSeek's "
        "code, vLLM and transformers each read differently; set norm_topk_prob to false or the factor "
        "to 1, whichever the model was trained with");
  }
  const auto method = config.get<std::string>("topk_method", "greedy");
  if (method == "group_limited_greedy") {
    experts.limit_to_groups(config, 1, 1);
  } else if (method != "greedy") {
    config.reject("topk_method",
                  fmt::format(R"(is "{}", but must be greedy or group_limited_greedy)", method));
  }
  return experts;
}

auto attention_by(const LatentAttentionSpec& heads) {
  return [heads](const Scope& scope, Value x, Value angles) {
    return latent_attention(scope, x, angles, heads);
  };
}

}  // namespace

Outputs deepseek_v2(const Scope& root, const Config& config) {
  LatentAttentionSpec heads(config);
  heads.interleaved = config.get("rope_interleave", true);
  return decoder(root, config,
                 {.rope = rope_angles(config, heads.rotary_dim),
                  .attention = attention_by(heads),
                  .experts = softmax_experts(config),
                  .num_shared_experts = num_shared_experts(config, 2),
                  .num_dense_layers = config.get("first_k_dense_replace", 0),
                  .norm = NormSpec::rms(config),
                  .mlp_bias = config.get("mlp_bias", false)});
}

Outputs deepseek_v3(const Scope& root, const Config& config) {
  LatentAttentionSpec heads(config);
  heads.interleaved = config.get("rope_interleave", !config.is_null("rope_interleave"));
  return decoder(root, config,
                 {.rope = rope_angles(config, heads.rotary_dim),
                  .attention = attention_by(heads),
                  .experts = sigmoid_experts(config, 8, 4, 2.5),
                  .num_shared_experts = num_shared_experts(config, 1),
                  .num_dense_layers = config.get("first_k_dense_replace", 3),
                  .norm = NormSpec::rms(config)});
}

Outputs glm4_moe(const Scope& root, const Config& config) {
  const NormSpec norm = NormSpec::rms(config, 1e-5);
  AttentionSpec heads(config);
  heads.has_output_bias = false;
  if (config.get("use_qk_norm", false)) heads.head_norm = norm;
  return decoder(root, config,
                 {.rope = partial_rope_angles(config, heads.head_dim, 0.5),
                  .attention = [heads](const Scope& scope, Value x,
                                       Value angles) { return attention(scope, x, angles, heads); },
                  .experts = sigmoid_experts(config, 1, 1, 1),
                  .num_shared_experts = num_shared_experts(config, 1),
                  .num_dense_layers = config.get("first_k_dense_replace", 1),
                  .norm = norm});
}

}  // namespace moraine::families
