#pragma once

#include <optional>
#include <vector>

#include "checkpoint/config.h"
#include "layers/cached_rows.h"
#include "layers/norm.h"

// An indexer selects the few keys that a sparse attention reads. Every rank runs all of it.
namespace moraine {

inline constexpr int kMaxCompressRatio = 1024;

struct IndexerSpec {
  // Under DeepSeek's names, or under Qwen's.
  static IndexerSpec of_deepseek(const Config& config, int default_heads, int default_top_k);
  static IndexerSpec of_qwen(const Config& config, int default_heads);

  // Has each key stand for `ratio` positions, which the budget counts.
  void pool(const Config& config, std::string_view budget_key, int ratio);

  int num_heads = 0;
  int head_dim = 0;
  int compress_ratio = 1;
  op::SelectKeys select;
  bool interleaved = false;  // its rope
};

// Caches the keys, and selects among them. `weights` has one for each head.
Value select_keys(GraphBuilder& graph, const BoundedRows& keys, Value queries, std::optional<Value> weights,
                  const IndexerSpec& spec);

// Qwen's, whose keys are the means of a few positions.
Value block_indexer(const Scope& scope, Value x, Value angles, Value pool_angles, const IndexerSpec& spec,
                    const NormSpec& norms);

// DeepSeek-V3.2's, in all the layers of a model. Some of those may use the selection of the one before.
class LightningIndexers {
 public:
  // With `has_pools`, keys are gated means, as in GLM-5.3-Flash.
  LightningIndexers(const Config& config, const IndexerSpec& spec, bool has_pools = false);

  Value select(const Scope& scope, Value x, Value query_latent, std::optional<Value> angles);

 private:
  Config config_;
  IndexerSpec spec_;
  bool has_pools_;
  std::optional<Value> selection_;
};

}  // namespace moraine
