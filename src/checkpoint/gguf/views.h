#pragma once

#include <functional>
#include <vector>

#include "base/gguf.h"
#include "checkpoint/matrix.h"

// A GGUF tensor as a Matrix, and that in other arrangements. Nothing is read until its rows are, and no value
// is rounded. Until scaled() has been applied, the rows have values alone.
namespace moraine::gguf {

// Its last dimension is the inputs and the others are the outputs, but a vector is one column. Throws an
// Error if its type is not known or the file does not hold it.
Matrix stored_matrix(const GgufFile& file, const GgufTensor& tensor);

// Of an I32 or I64 tensor, which is no matrix.
bool holds_integers(const GgufTensor& tensor);
Tensor stored_integers(const GgufFile& file, const GgufTensor& tensor);

// Entries from `first` on are stored as [...][outer][inner][run], and wanted as [...][inner][outer][run].
struct AxisSwap {
  int outer = 1;
  int inner = 1;
  int run = 1;
  int first = 0;

  bool fits(int size) const;
  int stored_index(int wanted) const;
};

Matrix with_rows_swapped(Matrix matrix, AxisSwap swap);

// Where runs are not whole blocks, the columns stay and the matrix gets an InputOrder.
Matrix with_columns_swapped(Matrix matrix, AxisSwap swap);

// The same values in rows of another length. Blocks become fp32 if that changes.
Matrix reshaped(Matrix matrix, int outputs, int inputs);

// Blocks and FP8 become fp32.
Matrix as_floats(Matrix matrix);

// `factor` is one value for the whole, if there is any. Blocks but NVFP4's, and floats, become fp32 with one.
Matrix scaled(Matrix matrix, const std::optional<Matrix>& factor);

std::vector<float> read_floats(const Matrix& matrix, Range rows);
inline std::vector<float> read_floats(const Matrix& matrix) {
  return read_floats(matrix, {0, matrix.outputs});
}

Matrix float_matrix(std::string name, int outputs, int inputs, std::function<std::vector<float>(Range)> read);

}  // namespace moraine::gguf
