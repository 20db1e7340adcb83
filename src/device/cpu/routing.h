#pragma once

#include <span>

#include "device/cpu/activations.h"

namespace moraine::cpu {

// Writes one token's top_k routes. `bias` is the op's, or null. `scratch` holds twice as many as the logits.
void choose_experts(const op::Route& op, const float* bias, std::span<const float> logits, Choice* choices,
                    float* scratch);

}  // namespace moraine::cpu
