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
};

// From a `vision_config`. Some of the blocks that it lists may be beyond the last.
int num_deepstack_features(const Config& config);

// Qwen's vision transformer, from a row for each patch to a row for each token: its embedding, then its
// deepstack features. A step has a sequence for each image, and an output at the first patch of each token.
Value vision_encoder(const Scope& scope, const EncoderSpec& spec);

}  // namespace moraine
