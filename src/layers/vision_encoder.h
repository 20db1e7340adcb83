#pragma once

#include <vector>

#include "checkpoint/config.h"
#include "layers/scope.h"

namespace moraine {

// From a `vision_config`.
struct EncoderSpec {
  EncoderSpec(const Config& config, int text_width, bool has_deepstack);

  int width;
  int num_heads;
  int depth;
  int intermediate_size;
  int output_width;
  int patch_size;
  int temporal_patch_size;
  int merge_size;
  int num_grid_embeddings;
  float rope_base;
  op::Gelu activation;
  std::vector<int> deepstack_blocks;  // as listed: there is a merger for each

  // Some of those listed may be beyond the last block.
  int num_deepstack_features() const;
};

// Qwen's vision transformer, from a row for each patch to rows for each token: its embedding, then its
// deepstack features. A step has a sequence for each picture, and an output at the first patch of each token.
std::vector<Value> vision_encoder(const Scope& scope, const EncoderSpec& spec);

}  // namespace moraine
