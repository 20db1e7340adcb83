#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "base/pages.h"
#include "base/thread_pool.h"
#include "device/cpu/panel.h"
#include "graph/step.h"

namespace moraine::cpu {

// Where the numbers of a run of consecutive positions are: the keys as [dim][position], then the values as
// [dim / 16][position][16]. Both are panels, so that attention is two matrix products like any other.
struct RunLayout {
  int length;
  bool in_pairs;  // for products of int16: two dims of a key, and two positions of a value, lie side by side

  int padded_length() const { return in_pairs ? round_up(length, 2) : length; }

  int key(int position, int dim) const {
    return in_pairs ? (dim / 2 * length + position) * 2 + dim % 2 : dim * length + position;
  }
  int value(int position, int dim) const {
    const int panel = dim / kPanelWidth * padded_length() * kPanelWidth;
    const int lane = dim % kPanelWidth;
    return panel + (in_pairs ? (position / 2 * kPanelWidth + lane) * 2 + position % 2
                             : position * kPanelWidth + lane);
  }
};

// One layer's share of every block. For each head a block holds runs of keys and values. Of latents and other
// plain rows, it holds one for each entry, padded to whole panels.
struct CacheLayer {
  struct Run {
    std::byte* keys;
    std::byte* values;
  };

  // As CacheQuantization has them: [head][dim] each, or empty for none.
  struct Scaling {
    std::vector<float> scale;
    std::vector<float> offset;
  };

  // The run that holds the given position within a block.
  Run run(int block, int head, int position) const {
    std::byte* keys = memory + block * block_bytes + head * head_bytes + position / run_length * run_bytes;
    return {keys, keys + keys_bytes};
  }

  // The plain row of the entry that ends at the given position within a block.
  std::byte* row(int block, int head, int position) const {
    return memory + block * block_bytes + head * head_bytes + position / compress_ratio * run_bytes;
  }

  // The same by a sequence's table.
  const std::byte* entry(const int* blocks, int head, int entry) const {
    const int position = (entry + 1) * compress_ratio - 1;
    return row(blocks[position / block_size], head, position % block_size);
  }

  RunLayout run_layout() const { return {run_length, has_steps}; }

  int64_t values_per_run() const { return round_up(head_dim, kPanelWidth) * run_layout().padded_length(); }

  // Values with steps are signed bytes. Those of int16 are 256 times such a byte plus another, which is this
  // far on, so that distant attention reads only the first ones.
  int64_t low_bytes_offset() const { return values_per_run(); }

  // Of int8 codes: one for each position.
  float* key_steps(const Run& run) const { return value_steps(run) - run_length; }
  float* value_steps(const Run& run) const {
    return reinterpret_cast<float*>(run.keys + run_bytes) - run_length;
  }

  int entries_per_block() const { return ceil_div(block_size, compress_ratio); }
  bool is_scaled() const { return !key_scaling.scale.empty(); }

  int group = 0;
  Element element = Element::f32;
  bool has_steps = false;            // see CacheSpec
  bool multiplies_integers = false;  // of latents, which are rounded to int16 as they are read
  int num_heads = 0;
  int head_dim = 0;
  int block_size = 0;
  int compress_ratio = 1;
  int run_length = 0;      // 16, or as much of it as divides the block size; 1 for plain rows
  int64_t keys_bytes = 0;  // of a run; 0 for plain rows
  int64_t run_bytes = 0;
  int64_t head_bytes = 0;
  int64_t block_bytes = 0;
  std::byte* memory = nullptr;
  Scaling key_scaling;
  Scaling value_scaling;
};

// All layers of a group's block lie together, so that memory is touched only as far as blocks are used.
class KvCache {
 public:
  KvCache(const Graph& graph, const Capacity& capacity, ThreadPool& pool);

  const CacheLayer& layer(CacheId id) const { return layers_[id]; }

  // As Program has them.
  void export_block(int group, int block, std::span<std::byte> bytes) const;
  void import_block(int group, int block, std::span<const std::byte> bytes);

 private:
  void place_group(int group, int num_blocks);

  std::vector<CacheLayer> layers_;
  std::deque<Pages> pages_;
};

}  // namespace moraine::cpu
