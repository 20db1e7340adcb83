#pragma once

#include "checkpoint/config.h"
#include "layers/indexer.h"

namespace moraine {

struct CompressedAttentionSpec {
  explicit CompressedAttentionSpec(const Config& config);

  int num_heads;
  int head_dim;
  int query_rank;
  int num_groups;   // of heads, each of which has a matrix for its outputs
  int output_rank;  // of a group
  int window;
  NormSpec norm;
  IndexerSpec indexer;
};

// How a layer sees what lies beyond its window.
struct Compression {
  int ratio = 1;
  bool is_sparse = false;  // neighbouring entries overlap, and an indexer selects among them
  Value pool_angles;
};

// DeepSeek-V4's attention. One row a token serves all heads, as key and as value. A query sees a window of
// those, and with `compression` also an entry for every few positions of the whole past.
Value compressed_attention(const Scope& scope, Value x, Value rope_angles,
                           const CompressedAttentionSpec& spec,
                           const std::optional<Compression>& compression);

}  // namespace moraine
