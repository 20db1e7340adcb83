#pragma once

#include <span>

#include "device/cpu/activations.h"

namespace moraine::cpu {

// An op::Route with its vectors, each of which may be null.
struct Router {
  const op::Route& op;
  const float* bias;
  const float* expert_scales;

  // For one token, whose id matters only if experts go by it. `scratch` has two floats for each expert.
  void choose(std::span<const float> logits, int token, Choice* choices, float* scratch) const;
};

}  // namespace moraine::cpu
