#include <algorithm>

#include "base/error.h"
#include "checkpoint/schemes/modelslim.h"

namespace moraine::schemes {
namespace {

// Byte [j, k] has row 2j in its low half and row 2j + 1 in its high half.
std::vector<std::byte> read_packed(const Tensor& weight, Range range) {
  const Range pairs{range.begin / 2, ceil_div(range.end, 2)};
  const std::vector<int8_t> packed = weight.read<int8_t>(pairs);
  const int64_t inputs = weight.row_bytes();
  std::vector<std::byte> values(range.size() * inputs);
  for (int row = range.begin; row < range.end; ++row) {
    const int8_t* from = &packed[(row / 2 - pairs.begin) * inputs];
    std::byte* to = &values[(row - range.begin) * inputs];
    const int shift = row % 2 == 0 ? 4 : 0;
    for (int64_t k = 0; k < inputs; ++k) {
      to[k] = static_cast<std::byte>(static_cast<int8_t>(from[k] << shift) >> 4);
    }
  }
  return values;
}

std::vector<std::byte> read_unpacked(const Tensor& weight, Range range) {
  std::vector<std::byte> values = weight.read(range);
  const auto is_wide = [](std::byte value) {
    return static_cast<uint8_t>(std::to_integer<int>(value) + 8) > 15;
  };
  if (std::ranges::any_of(values, is_wide)) {
    throw Error("{} is W4A8_DYNAMIC but has values outside -8 to 7; export the model again", weight.name);
  }
  return values;
}

}  // namespace

// As W8A8_DYNAMIC, with w = weight * weight_scale_second[group] * weight_scale.
Matrix w4a8_dynamic(Layer& layer, const LayerDescription& description) {
  layer.require_zeros("weight_offset");
  layer.require_zeros("weight_offset_second");
  layer.ignore("scale_bias");  // not a bias: it undoes the NPU's splitting of each input into two halves

  const int outputs = layer.outputs();
  const bool is_packed = description.packs_int4;
  const Tensor weight =
      layer.take("weight", {DType::i8}, {is_packed ? ceil_div(outputs, 2) : outputs, layer.inputs()});
  const Tensor channel_scales = layer.take("weight_scale", kFloats, {outputs, 1});

  MatrixFormat format{.element = Element::int4, .input = per_token_input};
  Columns columns{.scales = channel_scales, .bias = layer.take_bias()};
  const bool is_grouped = description.has_second_scales;
  if (is_grouped) {
    format.group_size = layer.group_size("weight_scale_second", description.group_size);
    columns.scales = layer.take("weight_scale_second", kFloats, {outputs, format.num_groups(layer.inputs())});
  }
  const int num_groups = format.num_groups(layer.inputs());
  return amend(layer.matrix(description.type, format, std::move(columns)),
               [=](Range range, MatrixRows& rows) {
                 rows.values = is_packed ? read_packed(weight, range) : read_unpacked(weight, range);
                 if (!is_grouped) return;
                 const std::vector<float> factors = channel_scales.read_floats(range);
                 for (size_t i = 0; i < rows.scales.size(); ++i) rows.scales[i] *= factors[i / num_groups];
               });
}

}  // namespace moraine::schemes
