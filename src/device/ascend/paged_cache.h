#pragma once

#include <optional>
#include <span>
#include <vector>

#include "device/ascend/feeds.h"
#include "device/ascend/weights.h"

namespace moraine::ascend {

// The caches of a program's layers, and attention over them. All of it goes by what the host knows of a step,
// and so is work for outside graphs. It takes a step's own rows only.
class PagedCaches {
 public:
  PagedCaches(Queue& queue, const Graph& graph, const Capacity& capacity, const RunningStep& running,
              Feeds& feeds, WeightStore& weights, aclDataType type);

  // After Feeds::send().
  void start_step();

  // Both are [tokens, heads, dim]. Latents come as keys, and their rotary keys as values.
  void write(CacheId cache, const View& keys, const View& values);

  // Padding gets zeros, as what it had before might not be finite.
  void attend(CacheId cache, const View& queries, const std::optional<View>& rotary_queries, float scale,
              const View& y);

  // As Program has them. The NPU is idle.
  void export_block(int block, std::span<std::byte> bytes) const;
  void import_block(int block, std::span<const std::byte> bytes) const;

 private:
  // [blocks, positions, heads * dim]
  struct Layer {
    View keys;
    View values;
    bool is_latent = false;
  };

  // What one call of an operator takes of a step: some sequences, or on 310P some tokens.
  struct Batch {
    Range rows;
    std::vector<int64_t> query_ends;
    std::vector<int64_t> lengths;
    View tables;
  };

  void add_batch(std::span<const Range> entries);
  void attend_by_token(const Layer& layer, const View& queries, float scale, const View& y);

  // Of a block as it is exported: where each run of the NPU's bytes lies.
  void for_each_run(int block, const std::function<void(std::byte* on_npu, int64_t bytes)>& visit) const;

  Queue& queue_;
  const Capacity& capacity_;
  const RunningStep& running_;
  Feeds& feeds_;
  std::vector<Memory> memory_;
  std::vector<Layer> layers_;
  View causal_mask_;

  View slots_;
  std::vector<Batch> batches_;
};

}  // namespace moraine::ascend
