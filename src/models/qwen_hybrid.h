#pragma once

#include <functional>

#include "layers/delta_attention.h"
#include "models/qwen_vision.h"

// Since Qwen3-Next, most of Qwen's layers have linear attention. The others have Qwen3's, with a gate on its
// outputs.
namespace moraine::families {

struct QwenHybrid {
  using FeedForward = std::function<Value(const Scope& scope, Value x)>;

  QwenHybrid(const Config& config, FeedForward feed_forward, double default_rotary_part = 0.25);

  static FeedForward mlps(const Config& config);

  // Beside them is a shared one, which has a gate.
  static FeedForward experts(const Config& config, bool renormalize);

  // Configs have several names for the other kind of layer where that `is_sparse`.
  bool is_linear(int layer, bool is_sparse = false) const;

  Config config;
  NormSpec norm;
  AttentionSpec heads;
  DeltaAttentionSpec linear_heads;
  op::RopeAngles rope;
  FeedForward feed_forward;
};

}  // namespace moraine::families
