#pragma once

#include <vector>

#include "layers/scope.h"

// Causal convolutions along a sequence, each channel by itself.
namespace moraine {

inline constexpr int kMaxTaps = 64;

inline Matrix read_convolution(const Scope& scope, int num_channels, int num_taps) {
  return scope.weights.filters(scope.prefix, num_channels, {1, num_taps}, false);
}

// Of some channels, as [tap][channel]. The last tap is for the token itself.
Vector taps_of(const Matrix& convolution, const std::vector<Range>& channels);

// Its taps lie `dilation` positions apart.
Value dilated_convolution(const Scope& scope, Value x, int num_taps, int dilation);

}  // namespace moraine
