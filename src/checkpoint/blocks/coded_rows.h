#pragma once

#include <optional>

#include "checkpoint/matrix.h"

namespace moraine {

// That of a block type; or of four bits with scales, if their groups are whole runs.
std::optional<Coding> coding_of(const MatrixFormat& format, int inputs);

// Rows that have a coding, block by block.
class CodedRows {
 public:
  CodedRows(const MatrixRows& rows, const MatrixFormat& format, int inputs)
      : coding(coding_of(format, inputs).value()), rows_(rows), format_(format), inputs_(inputs) {}

  // Returns where it lies in the rows' values. Throws an Error for a scale that is not finite.
  const std::byte* decode(int64_t row, int index, CodedBlock& block) const;

  const Coding coding;

 private:
  const MatrixRows& rows_;
  const MatrixFormat& format_;
  int inputs_;
};

}  // namespace moraine
