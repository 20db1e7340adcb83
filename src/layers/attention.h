#pragma once

#include <optional>

#include "checkpoint/config.h"
#include "layers/norm.h"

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
  bool has_output_gate = false;       // q_proj also makes a sigmoid gate for each output of a head
  std::optional<NormSpec> head_norm;  // on each query and key head
  std::optional<int> window;
};

// Whether "layer_types" gives a layer the family's other `type` of attention, rather than full_attention.
bool has_layer_type(const Config& config, int layer, std::string_view type);

// Causal grouped-query attention with rotary positions, over a paged cache. `x` comes from a norm.
Value attention(const Scope& scope, Value x, Value rope_angles, const AttentionSpec& spec);

}  // namespace moraine
