#pragma once

#include <string_view>

#include "checkpoint/config.h"
#include "layers/scope.h"

namespace moraine {

struct MoeSpec {
  // `intermediate_key` names the config's size of one expert.
  MoeSpec(const Config& config, std::string_view intermediate_key);

  // Has the experts chosen from the best `topk_group` of `n_group` groups.
  void limit_to_groups(const Config& config, int default_groups, int default_top_groups);

  int num_experts;
  int intermediate_size;
  op::Route route;  // with sigmoids, each layer's bias is read too
  std::string_view router = "gate";
};

// Each token through the top_k of the experts, which are MLPs, weighted by the router's scores.
Value moe(const Scope& scope, Value x, const MoeSpec& spec);

}  // namespace moraine
