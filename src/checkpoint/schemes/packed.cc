#include "checkpoint/schemes/packed.h"

#include <fmt/core.h>

#include <algorithm>

#include "checkpoint/schemes/input_order.h"

namespace moraine::schemes {
namespace {

// Rows are stored as whole bytes or words.
std::vector<std::byte> without_padding(std::vector<std::byte> values, int num_rows, int64_t inputs) {
  if (std::ssize(values) == num_rows * inputs) return values;
  std::vector<std::byte> kept;
  for (auto row = values.begin(); row != values.end(); row += std::ssize(values) / num_rows) {
    kept.insert(kept.end(), row, row + inputs);
  }
  return kept;
}

// The halves of the bytes, as signed bytes. `flipped` are bits to invert first.
std::vector<std::byte> unpack_nibbles(std::span<const std::byte> bytes, uint8_t flipped) {
  std::vector<std::byte> codes(2 * bytes.size());
  const uint8_t* __restrict from = reinterpret_cast<const uint8_t*>(bytes.data());
  auto* __restrict to = reinterpret_cast<int8_t*>(codes.data());
  for (size_t i = 0, size = bytes.size(); i < size; ++i) {
    const auto pair = static_cast<int8_t>(from[i] ^ flipped);
    to[2 * i] = static_cast<int8_t>(static_cast<int8_t>(pair << 4) >> 4);
    to[2 * i + 1] = static_cast<int8_t>(pair >> 4);
  }
  return codes;
}

// These are packed along the outputs: [outputs / fields, groups].
std::vector<float> read_zero_points(const Tensor& packed, Range rows, int num_bits) {
  const int fields = 32 / num_bits;
  const int half_range = 1 << (num_bits - 1);
  const Range stored{rows.begin / fields, ceil_div(rows.end, fields)};
  const std::vector<uint32_t> words = packed.read<uint32_t>(stored);
  const int64_t num_groups = packed.shape[1];
  std::vector<float> points;
  for (int row = rows.begin; row < rows.end; ++row) {
    for (const uint32_t word :
         std::span(words).subspan((row / fields - stored.begin) * num_groups, num_groups)) {
      const auto field = static_cast<int>(word >> (row % fields * num_bits) & (2 * half_range - 1));
      points.push_back(static_cast<float>(field - half_range));
    }
  }
  return points;
}

}  // namespace

std::vector<std::byte> read_fp4_codes(const Tensor& packed, Range rows, int inputs) {
  return without_padding(unpack_nibbles(packed.read(rows), 0), rows.size(), inputs);
}

// Adding half their range has inverted the highest bit.
std::vector<std::byte> unpack_integers(std::span<const uint32_t> words, int num_rows, int inputs,
                                       int num_bits) {
  const std::span bytes = std::as_bytes(words);
  if (num_bits == 4) return without_padding(unpack_nibbles(bytes, 0x88), num_rows, inputs);
  std::vector<std::byte> values(bytes.begin(), bytes.end());
  for (std::byte& value : values) value ^= std::byte{0x80};
  return without_padding(std::move(values), num_rows, inputs);
}

Matrix fp4_matrix(Layer& layer, const Tensor& values, const Tensor& scales) {
  const Tensor factors = with_exponents(scales);
  const MatrixFormat format{
      .element = Element::fp4, .group_size = kFp4GroupSize, .scale_type = factors.dtype};
  return amend(layer.matrix("MXFP4", format, {.scales = factors, .bias = layer.take_bias()}),
               [values, inputs = layer.inputs()](Range range, MatrixRows& rows) {
                 rows.values = read_fp4_codes(values, range, inputs);
               });
}

Matrix packed_integer_matrix(Layer& layer, const PackedIntegers& packing) {
  const int num_bits = packing.num_bits;
  const int fields = 32 / num_bits;
  const std::string scheme = fmt::format("W{}A16", num_bits);
  layer.require_shape("weight_shape");
  MatrixFormat format{.element = num_bits == 4 ? Element::int4 : Element::int8,
                      .group_size = packing.group_size < layer.inputs() ? packing.group_size : 0,
                      .has_offsets = !packing.is_symmetric};
  const int num_groups = format.num_groups(layer.inputs());
  const Tensor values =
      layer.take("weight_packed", {DType::i32}, {layer.outputs(), ceil_div(layer.inputs(), fields)});
  const Tensor scales = layer.take("weight_scale", kFloats, {layer.outputs(), num_groups});
  if (num_bits == 4) format.scale_type = scales.dtype;
  format.input.order = take_input_order(layer, "weight_g_idx", format);
  std::optional<Tensor> zero_points;
  if (format.has_offsets) {
    zero_points =
        layer.take("weight_zero_point", {DType::i32}, {ceil_div(layer.outputs(), fields), num_groups});
  }
  return amend(layer.matrix(scheme, format, {.scales = scales, .bias = layer.take_bias()}),
               [=, inputs = layer.inputs()](Range range, MatrixRows& rows) {
                 rows.values = unpack_integers(values.read<uint32_t>(range), range.size(), inputs, num_bits);
                 reorder_inputs(format.input.order, rows.values);
                 if (zero_points) rows.offsets = read_zero_points(*zero_points, range, num_bits);
               });
}

}  // namespace moraine::schemes
