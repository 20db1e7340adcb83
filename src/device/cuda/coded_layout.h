#pragma once

#include <optional>
#include <vector>

#include "checkpoint/matrix.h"
#include "device/cuda/kernels.h"

namespace moraine::cuda {

// Blocks, and four bits in groups of whole runs, as CodingView describes them.
struct CodedLayout {
  // Nothing for a matrix that stays in plain rows.
  static std::optional<CodedLayout> of(const Matrix& matrix);

  // The rows start a panel, and the last one is filled up.
  std::vector<std::byte> panels(const MatrixRows& rows, const Matrix& matrix, int num_rows) const;

  CodingView view;
  int64_t row_bytes;  // an output's share of a panel
};

}  // namespace moraine::cuda
