#pragma once

#include <optional>

#include "checkpoint/config.h"
#include "layers/indexer.h"

namespace moraine {

struct LatentAttentionSpec {
  explicit LatentAttentionSpec(const Config& config, bool is_rotary = true);

  int num_heads;
  std::optional<int> query_rank;  // if queries go through a latent too
  int latent_rank;
  int plain_dim;  // the part of a query or key that is not rotated
  int rotary_dim;
  int value_dim;
  float scale;
  bool has_bias;
  bool interleaved = true;
  float norm_epsilon =
      1e-6F;  // of the latents: whatever rms_norm_eps says, in DeepSeek's code and in transformers
};

// DeepSeek's attention, in which all heads make their keys and values from one latent. Only that is cached.
// Ranks split the heads, and each keeps the whole cache.
Value latent_attention(const Scope& scope, Value x, Value rope_angles, const LatentAttentionSpec& spec);

// The same over those latents that the layer's indexer selects.
Value sparse_latent_attention(const Scope& scope, Value x, std::optional<Value> rope_angles,
                              const LatentAttentionSpec& spec, LightningIndexers& indexers);

}  // namespace moraine
