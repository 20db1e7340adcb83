#include <fmt/core.h>

#include "layers/latent_attention.h"
#include "models/deepseek_decoder.h"
#include "models/text_side.h"

// DeepSeek-V2 has latent attention. V3 routes by sigmoids and adds a draft head, and V3.2 attends only to
// what an indexer selects. Kimi-K2 is V3 in other sizes, and K2.5 adds an encoder. GLM-4.5 is V3 with
// grouped-query attention, and GLM-5 is V3.2. Settings other than sizes have transformers' defaults.
namespace moraine::families {
namespace {

MoeSpec softmax_experts(const Config& config) {
  config.require("scoring_func", "softmax");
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
  experts.add_shared_experts(config, 2);
  experts.shared_have_biases = config.get("mlp_bias", false);
  return experts;
}

DeepseekLayers latent_layers(const Config& config, MoeSpec experts, int default_dense_layers,
                             bool interleaved) {
  LatentAttentionSpec heads(config);
  heads.interleaved = interleaved;
  return {.rope = rope_angles(config, heads.rotary_dim),
          .attention =
              [heads](const Scope& scope, Value x, std::optional<Value> angles) {
                return latent_attention(scope, x, *angles, heads);
              },
          .experts = std::move(experts),
          .num_dense_layers = config.get("first_k_dense_replace", default_dense_layers),
          .norm = NormSpec::rms(config)};
}

DeepseekLayers sparse_layers(const Config& config, MoeSpec experts, IndexerSpec indexer,
                             double default_epsilon) {
  LatentAttentionSpec heads(config);
  config.require("rope_interleave", true);
  indexer.interleaved = config.get("indexer_rope_interleave", indexer.interleaved);
  if (!heads.query_rank) {
    config.reject("q_lora_rank", "is null, but the indexer's queries come from that latent");
  }
  if (heads.rotary_dim > indexer.head_dim) {
    config.reject("index_head_dim", "must be qk_rope_head_dim or more");
  }
  return {.rope = rope_angles(config, heads.rotary_dim),
          .attention =
              [heads, indexers = LightningIndexers(config, indexer)](const Scope& scope, Value x,
                                                                     std::optional<Value> angles) mutable {
                return sparse_latent_attention(scope, x, angles, heads, indexers);
              },
          .experts = std::move(experts),
          .num_dense_layers = config.get("first_k_dense_replace", 3),
          .norm = NormSpec::rms(config, default_epsilon)};
}

DeepseekLayers v32_layers(const Config& config) {
  return sparse_layers(config, sigmoid_experts(config, 8, 4, 2.5), IndexerSpec::of_deepseek(config, 64, 2048),
                       1e-6);
}

// V3.2 was first published under V3's names.
DeepseekLayers v3_layers(const Config& config) {
  if (config.has("index_topk")) return v32_layers(config);
  return latent_layers(config, sigmoid_experts(config, 8, 4, 2.5), 3,
                       config.get("rope_interleave", !config.is_null("rope_interleave")));
}

}  // namespace

Outputs deepseek_v2(const Scope& root, const Config& config) {
  return latent_layers(config, softmax_experts(config), 0, config.get("rope_interleave", true))
      .decoder({root, config}, root / "model", config);
}

Outputs deepseek_v3(const Scope& root, const Config& config) {
  return v3_layers(config).decoder({root, config}, root / "model", config);
}

Outputs deepseek_v32(const Scope& root, const Config& config) {
  return v32_layers(config).decoder({root, config}, root / "model", config);
}

Outputs kimi_k25(const Scope& root, const Config& config) {
  const TextSide model(root, config, {"vision_tower", "mm_projector"});
  return v3_layers(model.text).decoder(model.vocabulary(/*is_tied_by_default=*/true), model.body, model.text);
}

Outputs glm4_moe(const Scope& root, const Config& config) {
  const NormSpec norm = NormSpec::rms(config, 1e-5);
  AttentionSpec heads(config);
  heads.has_output_bias = false;
  if (config.get("use_qk_norm", false)) heads.head_norm = norm;
  const DeepseekLayers layers{
      .rope = partial_rope_angles(config, heads.head_dim, 0.5),
      .attention = [heads](const Scope& scope, Value x,
                           std::optional<Value> angles) { return attention(scope, x, *angles, heads); },
      .experts = sigmoid_experts(config, 1, 1, 1),
      .num_dense_layers = config.get("first_k_dense_replace", 1),
      .norm = norm};
  return layers.decoder({root, config}, root / "model", config);
}

Outputs glm_moe_dsa(const Scope& root, const Config& config) {
  IndexerSpec indexer = IndexerSpec::of_deepseek(config, 32, 2048);
  indexer.interleaved = true;
  return sparse_layers(config, sigmoid_experts(config, 1, 1, 2.5), indexer, 1e-5)
      .decoder({root, config}, root / "model", config);
}

}  // namespace moraine::families
