#pragma once

#include <deque>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "base/pages.h"
#include "base/thread_pool.h"
#include "device/cpu/kernels.h"
#include "device/cpu/mapped_weights.h"
#include "graph/graph.h"

namespace moraine::cpu {

// A graph's weights, in the layout that the kernels want: in memory, or in a mapped file.
class WeightStore {
 public:
  // `lender` has what the graph borrows. Without one, that is read like the rest.
  WeightStore(const Graph& graph, const Kernels& kernels, ThreadPool& pool, const WeightMapping& mapping,
              const WeightStore* lender);

  const PackedMatrix& matrix(MatrixId id) const { return *matrices_[id]; }

  // The graph's, with the quickest way to their scales.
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
  std::optional<MappedWeights> mapped_;
  std::optional<Pages> pages_;
  std::deque<PackedMatrix> own_matrices_;
  std::vector<const PackedMatrix*> matrices_;
  std::map<const Vector*, std::vector<float>> vectors_;
};

}  // namespace moraine::cpu
