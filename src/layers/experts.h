#pragma once

#include <vector>

#include "layers/scope.h"

namespace moraine {

// The matrices of each of a layer's experts.
struct ExpertWeights {
  std::vector<std::vector<Matrix>> gate_up;
  std::vector<std::vector<Matrix>> down;
};

// For each token, the weighted sum of the experts that its routes name, on whichever ranks those are.
// `experts` are all of them, as stored.
Value routed_experts(const Scope& scope, Value x, Value routes, ExpertWeights experts);

}  // namespace moraine
