#pragma once

#include <deque>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "base/pages.h"
#include "base/thread_pool.h"
#include "device/cpu/expert_slots.h"
#include "device/cpu/kernels.h"
#include "device/cpu/lora_weights.h"
#include "device/cpu/mapped_weights.h"
#include "graph/graph.h"

namespace moraine::cpu {

// A graph's weights, in the layout that the kernels want: in memory, or in a mapped file. In memory, a matrix
// is cut along its outputs into a slice for each NUMA node. Only the last slice may be smaller.
class WeightStore {
 public:
  // `lender` has what the graph borrows. Without one, that is read like the rest.
  WeightStore(const Graph& graph, const Kernels& kernels, ThreadPool& pool, const WeightMapping& mapping,
              const WeightStore* lender, int rank = 0);

  const PackedMatrix& matrix(MatrixId id, int slice = 0) const { return *slices_[slice][id]; }
  int num_slices(MatrixId id) const { return ceil_div(graph_.matrices[id].outputs, outputs_per_slice(id)); }
  int outputs_per_slice(MatrixId id) const { return matrix(id).layout().num_panels * kPanelWidth; }

  // The weights of one output as floats: an embedding.
  void unpack(MatrixId id, int output, std::span<float> weights) const {
    matrix(id, output / outputs_per_slice(id)).unpack(output % outputs_per_slice(id), weights);
  }

  // Null unless experts are placed by their load.
  ExpertSlots* slots() { return slots_ ? &*slots_ : nullptr; }

  const LoraWeights& lora() const { return lora_; }

  // The graph's cache specs. With mapped weights they read their scales from the file.
  std::vector<CacheSpec> caches() const { return mapped_ ? mapped_->caches() : graph_.caches; }

  // Null if the weights are in memory.
  ExpertPager* pager() { return mapped_ ? &mapped_->pager() : nullptr; }

  void begin_step() {
    if (mapped_) mapped_->begin_step();
  }

  // These read on first use. What they are given is part of the graph.
  const float* vector(const Vector& vector);
  NormWeights norm(const Norm& norm);

 private:
  void read_into_memory(std::span<const MatrixId> own, WordFormat word_format, ThreadPool& pool);

  const Graph& graph_;
  LoraWeights lora_;
  std::optional<ExpertSlots> slots_;
  std::optional<MappedWeights> mapped_;
  std::deque<Pages> pages_;  // by node
  std::deque<PackedMatrix> own_matrices_;
  std::vector<std::vector<const PackedMatrix*>> slices_;  // by node and matrix
  std::map<const Vector*, std::vector<float>> vectors_;
};

}  // namespace moraine::cpu
