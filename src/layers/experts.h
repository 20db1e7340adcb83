#pragma once

#include "layers/expert_weights.h"

namespace moraine {

// For each token, the weighted sum of the experts that its routes name, on whichever ranks those are.
// `experts` are all of them, as stored.
Value routed_experts(const Scope& scope, Value x, Value routes, ExpertWeights experts,
                     const op::GatedActivation& activation);

}  // namespace moraine
