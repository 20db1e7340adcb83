#pragma once

#include <map>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "device/cuda/context.h"
#include "graph/graph.h"

namespace moraine::cuda {

// Of any element but int16 and blocks.
Type type_of(Element element);
Type type_of(DType floats);
int bits_of(Type type);

// With its padding and its biases.
int64_t stored_bytes(const Matrix& matrix);

// Writes those bytes to `image`, on the host, from any thread. The view holds once they have been copied to
// `destination`.
MatrixView lay_out(const Matrix& matrix, std::byte* image, std::byte* destination);

// A graph's matrices on the GPU, and whatever else its ops hold.
class WeightStore {
 public:
  // The matrices of one node.
  struct Set {
    const MatrixView* views = nullptr;  // on the GPU
    MatrixView first{};
  };

  // `lender` holds the matrices that the graph borrows.
  WeightStore(const Context& context, const Graph& graph, ThreadPool& pool, const WeightStore* lender);

  const Set& matrices(const Node& node) const { return sets_.at(matrices_read(node.op)[0]); }

  // For matrices that lie in another's memory.
  void adopt(const Node& node, const Set& set) { sets_[matrices_read(node.op)[0]] = set; }

  // A copy on the GPU, or null for nothing.
  template <typename T>
  const T* keep(const std::vector<T>& values) {
    return reinterpret_cast<const T*>(keep_bytes(std::as_bytes(std::span(values))));
  }
  const float* keep(const std::optional<Vector>& vector) { return vector ? keep(vector->read()) : nullptr; }
  NormView keep(const std::optional<Norm>& norm);

 private:
  const std::byte* keep_bytes(std::span<const std::byte> bytes);

  const Context& context_;
  std::vector<Memory> memory_;
  std::map<MatrixId, Set> sets_;  // by their first
};

}  // namespace moraine::cuda
