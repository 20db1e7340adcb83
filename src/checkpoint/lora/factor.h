#pragma once

#include <optional>

#include "checkpoint/matrix.h"

namespace moraine::lora {

// A or B of one layer, as a view of a stored tensor: that may be its transpose, or hold those of many
// experts.
struct Factor {
  struct Axis {
    int size = 0;
    int64_t stride = 0;
    std::optional<Tensor> smoothing;  // what the base's channels were multiplied by: see smoothing_factors.h
  };

  // All of a tensor with two dimensions.
  explicit Factor(const Tensor& tensor);

  // `count` of the rows or columns from `first` on, `step` apart.
  void keep(Axis Factor::* axis, int first, int count, int step = 1);
  void transpose() { std::swap(rows, columns); }

  // Of bf16 or f32.
  Matrix to_matrix(Element element) const;

  Tensor tensor;
  int64_t offset = 0;
  Axis rows;
  Axis columns;
  float scale = 1;
};

}  // namespace moraine::lora
