#pragma once

#include <algorithm>
#include <cmath>

// For the few values of a token that are not worth a vector.
namespace moraine::cpu {

inline float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

inline float softplus(float x) { return std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x))); }

}  // namespace moraine::cpu
