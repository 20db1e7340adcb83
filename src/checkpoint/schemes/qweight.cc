#include "checkpoint/schemes/qweight.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "checkpoint/schemes/input_order.h"
#include "checkpoint/schemes/transposed_tensor.h"

namespace moraine::schemes {
namespace {

struct QweightLayer {
  QweightFormat packing;
  int num_bits;
  int inputs;
  TransposedTensor values;
  TransposedTensor zeros;
  TransposedTensor scales;

  // Signed, of a tensor whose words each have several outputs. `added` goes to each word first.
  template <typename T>
  std::vector<T> unpack_outputs(const TransposedTensor& tensor, Range outputs, uint32_t added) const {
    const int fields = 32 / num_bits;
    const int half_range = 1 << (num_bits - 1);
    const Range stored{outputs.begin / fields, ceil_div(outputs.end, fields)};
    const std::vector<uint32_t> words = tensor.read<uint32_t>(stored);
    const size_t width = words.size() / stored.size();
    std::vector<T> unpacked(outputs.size() * width);
    for (int output = outputs.begin; output < outputs.end; ++output) {
      const int field = output % fields;
      const int shift = num_bits * (packing == QweightFormat::awq ? field / 2 + field % 2 * 4 : field);
      const uint32_t* __restrict from = &words[(output / fields - stored.begin) * width];
      T* __restrict to = &unpacked[(output - outputs.begin) * width];
      for (size_t k = 0; k < width; ++k) {
        to[k] =
            static_cast<T>(static_cast<int>((from[k] + added) >> shift & (2 * half_range - 1)) - half_range);
      }
    }
    return unpacked;
  }

  std::vector<std::byte> read_values(Range outputs) const {
    if (packing == QweightFormat::awq) return unpack_outputs<std::byte>(values, outputs, 0);
    return unpack_integers(values.read<uint32_t>(outputs), outputs.size(), inputs, num_bits);
  }

  // The writer subtracts from whole words, so a zero point of 0 borrows from its neighbour.
  std::vector<float> read_zero_points(Range outputs) const {
    const uint32_t ones = num_bits == 4 ? 0x11111111 : 0x01010101;
    return unpack_outputs<float>(zeros, outputs, packing == QweightFormat::gptq ? ones : 0);
  }
};

// The first dimension of a tensor, or 0 if the files do not have it.
int64_t stored_rows(const Layer& layer, std::string_view name) {
  const Tensor* tensor = layer.find(name);
  return tensor == nullptr || tensor->shape.empty() ? 0 : tensor->shape[0];
}

PackedIntegers as_stored(const Layer& layer, bool is_awq, PackedIntegers packing) {
  const int inputs = layer.inputs();
  for (const int num_bits : {2, 3, 4, 5, 6, 8}) {
    if (!is_awq && stored_rows(layer, "qweight") * 32 == int64_t{inputs} * num_bits) {
      packing.num_bits = num_bits;
    }
  }
  if (packing.group_size >= inputs) packing.group_size = 0;
  const int64_t num_groups = stored_rows(layer, "scales");
  const bool stated_fits = packing.group_size > 0 && ceil_div(inputs, packing.group_size) == num_groups;
  if (num_groups > 0 && !stated_fits && inputs % num_groups == 0) {
    packing.group_size = num_groups == 1 ? 0 : static_cast<int>(inputs / num_groups);
  }
  return packing;
}

}  // namespace

Matrix qweight_matrix(Layer& layer, QweightFormat packing, PackedIntegers stated) {
  const bool is_awq = packing == QweightFormat::awq;
  const auto [num_bits, group_size, is_symmetric] = as_stored(layer, is_awq, stated);
  const std::string scheme = fmt::format("{}_W{}A16", is_awq ? "AWQ" : "GPTQ", num_bits);
  if (num_bits != 4 && (is_awq || num_bits != 8)) {
    return layer.refuse(scheme, fmt::format("has weights of {} bits; use a release with 4{}, or a GGUF file",
                                            num_bits, is_awq ? "" : " or 8"));
  }
  MatrixFormat format{.element = num_bits == 4 ? Element::int4 : Element::int8,
                      .group_size = group_size,
                      .has_offsets = !is_symmetric};
  const int fields = 32 / num_bits;
  const int num_groups = format.num_groups(layer.inputs());
  const int output_words = ceil_div(layer.outputs(), fields);
  const QweightLayer stored{
      packing,
      num_bits,
      layer.inputs(),
      TransposedTensor(layer.take("qweight", {DType::i32},
                                  is_awq ? TensorShape{layer.inputs(), output_words}
                                         : TensorShape{ceil_div(layer.inputs(), fields), layer.outputs()})),
      TransposedTensor(layer.take("qzeros", {DType::i32}, {num_groups, output_words})),
      TransposedTensor(layer.take("scales", kFloats, {num_groups, layer.outputs()}))};
  if (num_bits == 4) format.scale_type = stored.scales.tensor().dtype;
  if (!is_awq) format.input.order = take_input_order(layer, "g_idx", format);
  layer.accept_added_bias();  // AutoGPTQ gave every layer one, of zeros
  return amend(layer.matrix(scheme, format, {.bias = layer.take_bias()}), [=](Range range, MatrixRows& rows) {
    rows.values = stored.read_values(range);
    reorder_inputs(format.input.order, rows.values);
    rows.scales = to_floats(stored.scales.read<std::byte>(range), stored.scales.tensor().dtype);
    std::vector<float> points = stored.read_zero_points(range);
    if (format.has_offsets) {
      rows.offsets = std::move(points);
    } else if (std::ranges::any_of(points, [](float point) { return point != 0; })) {
      throw Error(
          R"({} is not the middle of the range, though the config says "sym"; check its "checkpoint_format")",
          stored.zeros.tensor().name);
    }
  });
}

}  // namespace moraine::schemes
