#pragma once

#include "checkpoint/config.h"
#include "layers/scope.h"

namespace moraine {

struct DeltaAttentionSpec {
  DeltaAttentionSpec(const Config& config, float norm_epsilon);

  int num_key_heads;
  int num_value_heads;
  int key_dim;
  int value_dim;
  int num_taps;  // of the convolution
  float norm_epsilon;

  int key_width() const { return num_key_heads * key_dim; }
  int value_width() const { return num_value_heads * value_dim; }
  int num_channels() const { return 2 * key_width() + value_width(); }
};

// Linear attention by the gated delta rule, which keeps a state of fixed size instead of a cache.
Value delta_attention(const Scope& scope, Value x, const DeltaAttentionSpec& spec);

}  // namespace moraine
