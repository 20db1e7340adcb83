#pragma once

#include <deque>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "base/pages.h"
#include "base/thread_pool.h"
#include "device/cpu/packed_matrix.h"
#include "graph/graph.h"

namespace moraine::cpu {

// Some outputs of an op::Lora, for one adapter and expert. They are zeros if it has no matrices.
struct LoraSegment {
  static constexpr int kMaxOutputs = 4096;  // of one with matrices, so that threads share a vocabulary

  Range outputs;
  int first_input = 0;
  int num_looked_up = 0;  // the rows of `a`, if the op looks them up
  const PackedMatrix* a = nullptr;
  const PackedMatrix* b = nullptr;
};

struct PackedLora {
  int num_experts = 0;
  std::vector<std::vector<LoraSegment>> groups;  // by adapter and expert; the segments of each cover a row

  // All adapters that leave an expert alone share the first.
  int group_of(int lora_id, int expert) const {
    const size_t group = lora_id * num_experts + expert;
    return group < groups.size() && !groups[group].empty() ? static_cast<int>(group) : 0;
  }
};

// The adapters of a graph, packed. They are always in memory, even where the base is mapped.
class LoraWeights {
 public:
  LoraWeights(const Graph& graph, WordFormat word_format, ThreadPool& pool);

  const PackedLora& of(const op::Lora& op) const { return ops_.at(&op); }

 private:
  std::optional<Pages> pages_;
  std::deque<PackedMatrix> matrices_;
  std::map<const op::Lora*, PackedLora> ops_;
};

}  // namespace moraine::cpu
