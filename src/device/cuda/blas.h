#pragma once

#include <memory>

#include "device/cuda/kernels.h"

namespace moraine::cuda {

// Dense products of many rows, through cuBLASLt.
class Blas {
 public:
  explicit Blas(const Queue& queue);
  ~Blas();

  // Leaves bare sums in y: floats, or integers for int8. Returns false, having done nothing, for a shape that
  // cuBLASLt has no kernel for. The first call for a shape makes a choice, and must not be within a capture.
  bool multiply(const MatrixView& matrix, const Product& product, int num_rows);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace moraine::cuda
