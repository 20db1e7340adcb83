#include <algorithm>

#include "models/families.h"

// MiniMax-M2 norms its queries across all heads, and its keys too. It routes by sigmoids.
namespace moraine::families {
namespace {

// Its config has keys from MiniMax's other models, which transformers does not read.
void require_m2_settings(const Config& config) {
  config.require("scoring_func", "sigmoid");
  config.require("qk_norm_type", "per_layer");
  for (const char* key : {"use_qk_norm", "use_routing_bias"}) {
    config.require(key, true);
  }
  if (std::ranges::count(config.get("attn_type_list", std::vector<int>()), 0) > 0) {
    config.reject("attn_type_list", "asks for lightning attention, which this family does not have");
  }
}

}  // namespace

Outputs minimax_m2(const Scope& root, const Config& config) {
  require_m2_settings(config);
  const NormSpec norm = NormSpec::rms(config);
  AttentionSpec heads(config, 128);
  heads.width_norm = norm;
  MoeSpec experts(config, "intermediate_size");
  experts.route.scoring = op::Route::Scoring::sigmoid;
  experts.ranking_bias = "e_score_correction_bias";
  const double rotary_part = 1.0 * config.size("rotary_dim", heads.head_dim, heads.head_dim) / heads.head_dim;

  Vocabulary vocabulary(root, config);
  const Value angles =
      add_angles(root.graph, partial_rope_angles(config, heads.head_dim, rotary_part, 5'000'000));
  ResidualStream hidden(vocabulary.embed(), norm);
  for (int i = 0; i < config.size("num_hidden_layers"); ++i) {
    const Scope layer = root / "model.layers" / i;
    hidden += attention(layer / "self_attn", hidden.norm(layer / "input_layernorm"), angles, heads);
    hidden += moe(layer.either({"block_sparse_moe", "mlp"}), hidden.norm(layer / "post_attention_layernorm"),
                  experts);
  }
  // No published code runs its draft heads, which would follow the layers.
  constexpr int kMostHeads = 16;
  for (int i = 0; i < std::min(config.get("num_mtp_modules", 0), kMostHeads); ++i) {
    root.weights.skip((root / "model.layers" / (config.size("num_hidden_layers") + i)).name(""));
  }
  return {vocabulary.logits(hidden.norm(root / "model.norm"))};
}

}  // namespace moraine::families
