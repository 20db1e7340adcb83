#pragma once

#include <string_view>

#include "checkpoint/config.h"
#include "layers/scope.h"

namespace moraine {

struct MoeSpec {
  // `intermediate_key` names the config's size of one expert.
  MoeSpec(const Config& config, std::string_view intermediate_key);

  int num_experts;
  int top_k;
  int intermediate_size;
  bool renormalize = true;
  std::string_view router = "gate";
};

// Each token through the top_k of the experts, which are MLPs, weighted by the router's softmax.
Value moe(const Scope& scope, Value x, const MoeSpec& spec);

}  // namespace moraine
