#pragma once

#include <optional>

#include "checkpoint/config.h"
#include "layers/scope.h"

// Linear attention by the gated delta rule, which keeps a state of fixed size instead of a cache.
namespace moraine {

struct DeltaAttentionSpec {
  // Under Qwen's names, or under GLM's.
  static DeltaAttentionSpec of_qwen(const Config& config, float norm_epsilon);
  static DeltaAttentionSpec of_glm(const Config& config, float norm_epsilon);

  int num_key_heads = 1;
  int num_value_heads = 1;
  int key_dim = 1;
  int value_dim = 1;
  int num_taps = 1;  // of the convolution
  float norm_epsilon = 0;
  bool has_sigmoid_gates = false;
  std::optional<float> least_log_decay;
  bool is_fused = false;  // in_proj_qkvz and in_proj_ba, whose rows go by key head

  int key_width() const { return num_key_heads * key_dim; }
  int value_width() const { return num_value_heads * value_dim; }
  int num_channels() const { return 2 * key_width() + value_width(); }
};

// Gated DeltaNet, in which a head's state decays as a whole.
Value delta_attention(const Scope& scope, Value x, const DeltaAttentionSpec& spec);

// Kimi Delta Attention, in which each channel of the keys has a decay of its own.
Value kimi_delta_attention(const Scope& scope, Value x, const DeltaAttentionSpec& spec);

}  // namespace moraine
