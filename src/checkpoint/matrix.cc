#include "checkpoint/matrix.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "checkpoint/blocks/coded_rows.h"
#include "checkpoint/rotation.h"

namespace moraine {
namespace {

DType stored_as(Element element) {
  switch (element) {
    case Element::f32: return DType::f32;
    case Element::bf16: return DType::bf16;
    case Element::f16: return DType::f16;
    case Element::fp8: return DType::fp8;
    case Element::int16: return DType::i16;
    case Element::fp4:
    case Element::int8:
    case Element::int4:
    case Element::blocks: break;
  }
  return DType::i8;
}

std::vector<std::string> distinct(const std::vector<Matrix>& parts, std::string Matrix::* field) {
  std::vector<std::string> values;
  for (const Matrix& part : parts) {
    if (std::ranges::find(values, part.*field) == values.end()) values.push_back(part.*field);
  }
  return values;
}

// "mlp.gate_proj" and "mlp.up_proj" give "mlp.{gate_proj,up_proj}".
std::string joint_name(std::vector<std::string> names) {
  if (names.size() == 1) return names.front();
  std::string stem = names.front();
  for (const std::string& name : names) stem.erase(std::ranges::mismatch(stem, name).in1, stem.end());
  stem.resize(stem.rfind('.') + 1);
  for (std::string& name : names) name.erase(0, stem.size());
  return fmt::format("{}{{{}}}", stem, fmt::join(names, ","));
}

template <typename T>
void append(std::vector<T>& to, const std::vector<T>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

// For the columns that are empty where they would be all zeros.
template <typename T>
void place(std::vector<T>& to, int total_rows, int first_row, const std::vector<T>& more) {
  if (more.empty()) return;
  to.resize(total_rows);
  std::ranges::copy(more, to.begin() + first_row);
}

MatrixRows read_across(const std::vector<Matrix>& parts, Range rows) {
  MatrixRows all;
  int part_begin = 0;
  for (const Matrix& part : parts) {
    const Range own = overlap(rows + -part_begin, {0, part.outputs});
    if (own.size() == rows.size()) return part.read(own);
    if (own.size() > 0) {
      const MatrixRows piece = part.read(own);
      const int first_row = part_begin + own.begin - rows.begin;
      append(all.values, piece.values);
      append(all.scales, piece.scales);
      append(all.offsets, piece.offsets);
      place(all.sum_bias, rows.size(), first_row, piece.sum_bias);
      place(all.bias, rows.size(), first_row, piece.bias);
    }
    part_begin += part.outputs;
  }
  return all;
}

// Of a table with `num_rows`.
template <typename T>
std::vector<T> columns_in(const std::vector<T>& table, int num_rows, Range columns) {
  std::vector<T> kept;
  for (auto row = table.begin(); row != table.end(); row += std::ssize(table) / num_rows) {
    kept.insert(kept.end(), row + columns.begin, row + columns.end);
  }
  return kept;
}

std::vector<float> values_of(const MatrixRows& rows, Element element) {
  if (element != Element::fp4) return to_floats(rows.values, stored_as(element));
  std::vector<float> values(rows.values.size());
  std::ranges::transform(rows.values, values.begin(), [&book = code_book(element)](std::byte code) {
    return book[static_cast<int8_t>(code) - kLowestCode];
  });
  return values;
}

std::vector<float> dequantize_blocks(const MatrixRows& rows, const MatrixFormat& format, int inputs) {
  const CodedRows coded(rows, format, inputs);
  const int64_t num_rows = std::ssize(rows.values) / format.value_bytes(inputs);
  std::vector<float> weights(num_rows * inputs);
  CodedBlock block;
  for (int64_t first = 0; first < std::ssize(weights); first += coded.coding.block_size) {
    coded.decode(first / inputs, static_cast<int>(first % inputs) / coded.coding.block_size, block);
    dequantize(block, coded.coding, &weights[first]);
  }
  return weights;
}

}  // namespace

int64_t MatrixFormat::value_bytes(int inputs) const {
  if (element == Element::blocks) return int64_t{inputs} / blocks->coding.block_size * blocks->bytes;
  return int64_t{inputs} * element_bytes(element);
}

const CodeBook& code_book(Element element) {
  static constexpr CodeBook kWholeNumbers = {-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7};
  static constexpr CodeBook kE2m1 = {-0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6, 0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
  return element == Element::fp4 ? kE2m1 : kWholeNumbers;
}

Vector slice(Vector vector, Range entries) {
  vector.size = entries.size();
  vector.read = [read = std::move(vector.read), entries] {
    const std::vector<float> all = read();
    return std::vector(all.begin() + entries.begin, all.begin() + entries.end);
  };
  return vector;
}

int element_bytes(Element element) { return dtype_bytes(stored_as(element)); }

int64_t matrix_bytes(const Matrix& matrix) {
  const MatrixFormat& format = matrix.format;
  const int64_t inputs = matrix.inputs;
  if (const BlockType* type = format.blocks) {
    return matrix.outputs * (inputs / type->coding.block_size) *
           (type->stays_stored ? type->bytes : type->coding.bytes());
  }
  const int64_t value_bytes =
      has_four_bits(format.element) ? ceil_div(inputs, 2) : inputs * element_bytes(format.element);
  const int64_t floats_per_group = int{format.has_scales()} + int{format.has_offsets};
  const int64_t scale_bytes =
      floats_per_group * format.num_groups(matrix.inputs) * dtype_bytes(format.scale_type);
  const int64_t unit_bytes = format.scale_type == DType::i8 ? sizeof(float) : 0;
  return matrix.outputs * (value_bytes + scale_bytes + unit_bytes);
}

Matrix concatenate(std::vector<Matrix> parts) {
  Matrix whole{.name = joint_name(distinct(parts, &Matrix::name)),
               .scheme = fmt::format("{}", fmt::join(distinct(parts, &Matrix::scheme), "+")),
               .inputs = parts.front().inputs,
               .format = parts.front().format};
  for (const Matrix& part : parts) {
    if (part.inputs != whole.inputs || part.format != whole.format) {
      throw Error("{} cannot be one matrix: {} has other inputs or another format", whole.name, part.name);
    }
    whole.outputs += part.outputs;
  }
  whole.read = [parts = std::move(parts)](Range rows) { return read_across(parts, rows); };
  return whole;
}

std::vector<LoraTerm> slice_outputs(const std::vector<LoraTerm>& terms, Range rows) {
  std::vector<LoraTerm> kept;
  for (const LoraTerm& term : terms) {
    const Range common = overlap(term.outputs(), rows);
    if (common.size() <= 0) continue;
    LoraTerm& own = kept.emplace_back(term);
    own.b = slice_outputs(term.b, common + -term.first_output);
    own.first_output = common.begin - rows.begin;
  }
  return kept;
}

Matrix slice_outputs(Matrix matrix, Range rows) {
  matrix.outputs = rows.size();
  matrix.lora_terms = slice_outputs(matrix.lora_terms, rows);
  matrix.read = [read = std::move(matrix.read), first = rows.begin](Range own) {
    return read({first + own.begin, first + own.end});
  };
  return matrix;
}

Matrix select_outputs(Matrix matrix, const std::vector<Range>& ranges) {
  int outputs = 0;
  for (const Range range : ranges) outputs += range.size();
  if (outputs == matrix.outputs) return matrix;
  std::vector<Matrix> slices;
  slices.reserve(ranges.size());
  for (const Range range : ranges) slices.push_back(slice_outputs(matrix, range));
  matrix.outputs = 0;
  matrix.lora_terms.clear();
  for (const Matrix& slice : slices) {
    for (const LoraTerm& term : slice.lora_terms) {
      matrix.lora_terms.emplace_back(term).first_output += matrix.outputs;
    }
    matrix.outputs += slice.outputs;
  }
  matrix.read = [slices = std::move(slices)](Range rows) { return read_across(slices, rows); };
  return matrix;
}

bool can_slice_inputs(const MatrixFormat& format, int first) {
  if (format.input.order) return first == 0;
  if (format.element == Element::blocks) return first % format.blocks->coding.block_size == 0;
  return (format.group_size == 0 || first % format.group_size == 0) &&
         (!format.input.rotate || first % kRotationBlock == 0);
}

Matrix slice_inputs(Matrix matrix, Range columns) {
  matrix.inputs = columns.size();
  for (LoraTerm& term : matrix.lora_terms) term.a = slice_inputs(term.a, columns);
  if (matrix.input_multipliers) matrix.input_multipliers = slice(*matrix.input_multipliers, columns);
  matrix.read = [read = std::move(matrix.read), format = matrix.format, columns](Range range) {
    const int size = format.group_size;
    const Range groups = size == 0 ? Range{0, 1} : Range{columns.begin / size, ceil_div(columns.end, size)};
    MatrixRows rows = read(range);
    rows.values = columns_in(rows.values, range.size(),
                             {static_cast<int>(format.value_bytes(columns.begin)),
                              static_cast<int>(format.value_bytes(columns.end))});
    rows.scales = columns_in(rows.scales, range.size(), groups);
    rows.offsets = columns_in(rows.offsets, range.size(), groups);
    if (columns.begin == 0) return rows;
    return MatrixRows{std::move(rows.values), std::move(rows.scales), std::move(rows.offsets)};
  };
  return matrix;
}

std::vector<float> dequantize(const MatrixRows& rows, const MatrixFormat& format, int inputs) {
  if (format.element == Element::blocks) return dequantize_blocks(rows, format, inputs);
  std::vector<float> weights = values_of(rows, format.element);
  if (!format.has_scales()) return weights;
  const int num_groups = format.num_groups(inputs);
  const int group_size = format.group_size == 0 ? inputs : format.group_size;
  float* weight = weights.data();
  for (size_t group = 0; group < rows.scales.size(); ++group) {
    const int count = std::min<int>(group_size, inputs - group % num_groups * group_size);
    const float offset = format.has_offsets ? rows.offsets[group] : 0;
    const float scale = rows.scales[group];
    for (int k = 0; k < count; ++k) weight[k] = (weight[k] - offset) * scale;
    weight += count;
  }
  return weights;
}

}  // namespace moraine
