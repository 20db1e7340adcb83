#pragma once

#include <optional>

#include "checkpoint/config.h"
#include "layers/scope.h"

namespace moraine {

struct AttentionSpec {
  // The head counts and sizes. Without `default_head_dim`, the heads share the hidden size.
  explicit AttentionSpec(const Config& config, std::optional<int> default_head_dim = std::nullopt);

  int num_heads;
  int num_kv_heads;
  int head_dim;
  float scale;
  bool has_qkv_bias;
  bool has_output_bias;
  std::optional<float> head_norm_epsilon;  // for an RMSNorm on each query and key head
  std::optional<int> window;
};

// Causal grouped-query attention with rotary positions, over a paged cache.
Value attention(const Scope& scope, Value x, Value rope_angles, const AttentionSpec& spec);

}  // namespace moraine
