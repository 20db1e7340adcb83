#pragma once

#include <optional>
#include <string_view>

#include "checkpoint/config.h"
#include "layers/scope.h"

namespace moraine {

struct MoeSpec {
  // `intermediate_key` names the config's size of one expert.
  MoeSpec(const Config& config, std::string_view intermediate_key,
          std::string_view top_k_key = "num_experts_per_tok");

  // Has the experts chosen from the best `topk_group` of `n_group` groups.
  void limit_to_groups(const Config& config, int default_groups, int default_top_groups);

  // Adds the config's `n_shared_experts`, through which every token goes.
  void add_shared_experts(const Config& config, int default_count);

  int num_experts;
  int intermediate_size;
  op::Route route;
  op::GatedActivation activation;
  bool has_biases = false;      // the router and the routed experts
  bool is_interleaved = false;  // as ExpertShape has it
  std::optional<int> shared_size;
  bool shared_have_biases = false;
  std::string_view router = "gate";
  std::string_view ranking_bias = "gate.e_score_correction_bias";  // which every scoring but softmax has
};

// Whether a layer has experts or an MLP, by Qwen's config keys.
bool has_experts(const Config& config, int layer);

// The top_k experts of each token with their weights: those that the router ranks highest, or those that a
// table has for the token's id.
Value routes_by_score(const Scope& scope, Value x, const MoeSpec& spec);
Value routes_by_token(const Scope& scope, Value x, Value token_ids, const MoeSpec& spec, int vocab_size);

// Each token through the experts that its routes name, which are MLPs, and through the shared ones.
Value moe(const Scope& scope, Value x, Value routes, const MoeSpec& spec);

// The usual block, which routes by score.
Value moe(const Scope& scope, Value x, const MoeSpec& spec);

}  // namespace moraine
