#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "base/pages.h"
#include "base/thread_pool.h"
#include "device/cpu/kernels.h"
#include "graph/graph.h"

namespace moraine::cpu {

// A graph's weights, read into the layout that the kernels want.
class WeightStore {
 public:
  // `lender` has what the graph borrows. Without one, that is read like the rest.
  WeightStore(const Graph& graph, const Kernels& kernels, ThreadPool& pool, const WeightStore* lender);

  const PackedMatrix& matrix(MatrixId id) const { return *matrices_[id]; }

  // These read on first use. What they are given is part of the graph.
  const float* vector(const Vector& vector);
  NormWeights norm(const Norm& norm);

 private:
  std::optional<Pages> pages_;
  std::deque<PackedMatrix> own_matrices_;
  std::vector<const PackedMatrix*> matrices_;
  std::map<const Vector*, std::vector<float>> vectors_;
};

}  // namespace moraine::cpu
