#include "checkpoint/gguf/views.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "base/vectors.h"
#include "checkpoint/blocks/plain_types.h"
#include "checkpoint/blocks/stored_block.h"
#include "checkpoint/gguf/block_types.h"

namespace moraine::gguf {
namespace {

struct FloatType {
  uint32_t number;  // ggml's
  DType dtype;
  Element element;
};

constexpr auto kFloatTypes = std::to_array<FloatType>({{0, DType::f32, Element::f32},
                                                       {1, DType::f16, Element::f16},
                                                       {30, DType::bf16, Element::bf16},
                                                       {43, DType::fp8, Element::fp8}});
constexpr uint32_t kInt32Type = 26;
constexpr uint32_t kInt64Type = 27;

Tensor placed_in(const GgufFile& file, const GgufTensor& entry, DType dtype, int64_t rows, int64_t columns) {
  if (rows > std::numeric_limits<int>::max()) {
    throw Error("{}: {} claims {} rows; download it again", file.path().string(), entry.name, rows);
  }
  Tensor tensor{entry.name, dtype, {rows, columns}, file.file(), entry.offset};
  if (const int64_t end = entry.offset + rows * tensor.row_bytes(); end > file.file()->size()) {
    throw Error("{} is truncated: it has {} bytes, and {} ends at byte {}; download it again",
                file.path().string(), file.file()->size(), entry.name, end);
  }
  return tensor;
}

int64_t num_elements(const GgufTensor& tensor) {
  return std::accumulate(tensor.shape.begin(), tensor.shape.end(), int64_t{1}, std::multiplies());
}

// An NVFP4 block behind the factor of its tensor.
void decode_scaled_nvfp4(const std::byte* stored, CodedBlock& block) {
  blocks::nvfp4.decode(stored + sizeof(float), block);
  block.scale = blocks::field_at<float>(stored, 0);
}

Matrix scaled_nvfp4(Matrix matrix, const Matrix& factor) {
  static const BlockType scaled_type = [] {
    BlockType type = blocks::nvfp4;
    type.bytes += sizeof(float);
    type.coding.scale_type = DType::f32;
    type.decode = decode_scaled_nvfp4;
    return type;
  }();
  matrix.format.blocks = &scaled_type;
  matrix.read = [read = std::move(matrix.read), factor](Range range) {
    const std::vector<std::byte> stored = read(range).values;
    const std::vector<std::byte> scale = to_bytes(read_floats(factor));
    MatrixRows rows;
    for (auto block = stored.begin(); block != stored.end(); block += blocks::nvfp4.bytes) {
      rows.values.insert(rows.values.end(), scale.begin(), scale.end());
      rows.values.insert(rows.values.end(), block, block + blocks::nvfp4.bytes);
    }
    return rows;
  };
  return matrix;
}

}  // namespace

Matrix stored_matrix(const GgufFile& file, const GgufTensor& tensor) {
  const auto* floats = std::ranges::find(kFloatTypes, tensor.type, &FloatType::number);
  const BlockType* blocks = find_block_type(tensor.type);
  if (blocks == nullptr && floats == kFloatTypes.end()) {
    throw Error("{}: the tensor {} has {}", file.path().string(), tensor.name,
                describe_unknown_type(tensor.type));
  }
  const bool is_column = tensor.shape.empty() || (tensor.shape.size() == 1 && blocks == nullptr);
  const auto inputs = static_cast<int>(is_column ? 1 : tensor.shape.back());
  const int64_t outputs = num_elements(tensor) / inputs;
  if (blocks != nullptr && inputs % blocks->coding.block_size != 0) {
    throw Error("{}: {} has rows of {}, which are not whole blocks of {}; download it again",
                file.path().string(), tensor.name, inputs, blocks->name);
  }
  const MatrixFormat format{.element = blocks != nullptr ? Element::blocks : floats->element,
                            .blocks = blocks};
  const Tensor rows = blocks != nullptr
                          ? placed_in(file, tensor, DType::u8, outputs, format.value_bytes(inputs))
                          : placed_in(file, tensor, floats->dtype, outputs, inputs);
  return {.name = tensor.name,
          .scheme = std::string(blocks != nullptr ? blocks->name : dtype_name(floats->dtype)),
          .outputs = static_cast<int>(outputs),
          .inputs = inputs,
          .format = format,
          .read = [rows](Range range) { return MatrixRows{rows.read(range)}; }};
}

bool holds_integers(const GgufTensor& tensor) {
  return tensor.type == kInt32Type || tensor.type == kInt64Type;
}

Tensor stored_integers(const GgufFile& file, const GgufTensor& tensor) {
  return placed_in(file, tensor, tensor.type == kInt32Type ? DType::i32 : DType::i64, num_elements(tensor),
                   1);
}

bool AxisSwap::fits(int size) const {
  if (std::min({outer, inner, run}) < 1 || first < 0 || first > size) return false;
  const int rest = size - first;
  return rest % outer == 0 && rest / outer % inner == 0 && rest / outer / inner % run == 0;
}

int AxisSwap::stored_index(int wanted) const {
  if (wanted < first) return wanted;
  const int place = (wanted - first) / run % (outer * inner);
  return wanted + (place % outer * inner + place / outer - place) * run;
}

Matrix with_rows_swapped(Matrix matrix, AxisSwap swap) {
  const int64_t row_bytes = matrix.format.value_bytes(matrix.inputs);
  matrix.read = [read = std::move(matrix.read), swap, row_bytes](Range range) {
    // Reading every other row costs less than a call for each.
    const auto follows = [&](int row) {
      const int step = swap.stored_index(row) - swap.stored_index(row - 1);
      return step == 1 || step == 2;
    };
    MatrixRows rows;
    rows.values.reserve(range.size() * row_bytes);
    for (int row = range.begin, end = row; row < range.end;) {
      for (++end; end < range.end && follows(end);) ++end;
      const Range stored{swap.stored_index(row), swap.stored_index(end - 1) + 1};
      const std::vector<std::byte> values = read(stored).values;
      for (; row < end; ++row) {
        const auto from = values.begin() + (swap.stored_index(row) - stored.begin) * row_bytes;
        rows.values.insert(rows.values.end(), from, from + row_bytes);
      }
    }
    return rows;
  };
  return matrix;
}

Matrix with_columns_swapped(Matrix matrix, AxisSwap swap) {
  if (swap.outer == 1 || swap.inner == 1) return matrix;
  if (!can_slice_inputs(matrix.format, swap.run) || !can_slice_inputs(matrix.format, swap.first)) {
    std::vector<int> columns(matrix.inputs);
    for (int column = 0; column < matrix.inputs; ++column) columns[swap.stored_index(column)] = column;
    matrix.format.input.order = {std::make_shared<const std::vector<int>>(std::move(columns))};
    return matrix;
  }
  matrix.read = [stored = matrix, swap](Range range) {
    const auto bytes = [&](int inputs) { return stored.format.value_bytes(inputs); };
    const MatrixRows from = stored.read(range);
    MatrixRows to = from;
    for (int64_t row = 0; row < std::ssize(to.values); row += bytes(stored.inputs)) {
      for (int column = swap.first; column < stored.inputs; column += swap.run) {
        std::memcpy(&to.values[row + bytes(column)], &from.values[row + bytes(swap.stored_index(column))],
                    bytes(swap.run));
      }
    }
    return to;
  };
  return matrix;
}

Matrix reshaped(Matrix matrix, int outputs, int inputs) {
  if (matrix.inputs == inputs) return matrix;
  matrix = as_floats(std::move(matrix));
  matrix.read = [stored = matrix, inputs = int64_t{inputs}](Range range) {
    const auto first = static_cast<int>(range.begin * inputs / stored.inputs);
    const auto end = static_cast<int>(ceil_div(range.end * inputs, stored.inputs));
    const std::vector<std::byte> values = stored.read({first, end}).values;
    const int size = element_bytes(stored.format.element);
    const auto from = values.begin() + (range.begin * inputs - int64_t{first} * stored.inputs) * size;
    return MatrixRows{{from, from + range.size() * inputs * size}};
  };
  matrix.outputs = outputs;
  matrix.inputs = inputs;
  return matrix;
}

Matrix as_floats(Matrix matrix) {
  if (!matrix.format.has_scales()) return matrix;
  return float_matrix(matrix.name, matrix.outputs, matrix.inputs,
                      [matrix](Range range) { return read_floats(matrix, range); });
}

Matrix scaled(Matrix matrix, const std::optional<Matrix>& factor) {
  if (matrix.format.element == Element::fp8) {
    matrix.read = [read = std::move(matrix.read), factor](Range range) {
      MatrixRows rows = read(range);
      rows.scales.assign(range.size(), factor ? read_floats(*factor)[0] : 1);
      return rows;
    };
    return matrix;
  }
  if (!factor) return matrix;
  if (matrix.format.blocks == &blocks::nvfp4) return scaled_nvfp4(std::move(matrix), *factor);
  Matrix product = float_matrix(matrix.name, matrix.outputs, matrix.inputs, [matrix, factor](Range range) {
    std::vector<float> weights = read_floats(matrix, range);
    for (const float scale = read_floats(*factor)[0]; float& weight : weights) weight *= scale;
    return weights;
  });
  product.format.input = matrix.format.input;
  return product;
}

std::vector<float> read_floats(const Matrix& matrix, Range rows) {
  return dequantize(matrix.read(rows), matrix.format, matrix.inputs);
}

Matrix float_matrix(std::string name, int outputs, int inputs,
                    std::function<std::vector<float>(Range)> read) {
  return {
      std::move(name), "F32",
      outputs,         inputs,
      {Element::f32},  [read = std::move(read)](Range range) { return MatrixRows{to_bytes(read(range))}; }};
}

}  // namespace moraine::gguf
