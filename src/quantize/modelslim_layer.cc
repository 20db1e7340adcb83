#include "quantize/modelslim_layer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/floats.h"
#include "base/vectors.h"
#include "checkpoint/recipes/rounding.h"
#include "quantize/row_rounding.h"

namespace moraine {
namespace {

// The 8-bit grid that spans what calibration saw. vllm-ascend rounds the scale to the model's dtype.
InputQuantization fixed_input(const ChannelStatistics& channels) {
  const float lowest = std::ranges::min(channels.lowest);
  const float span = std::ranges::max(channels.highest) - lowest;
  const auto scale = span > 0 ? static_cast<float>(BFloat16(span / 255)) : 1;
  return {.scale = scale, .offset = std::min(std::round(-128 - lowest / scale), 127.0F)};
}

// An error counts by the square of the input that it meets. No input counts for nothing.
std::vector<float> importance(const ChannelStatistics* channels, int inputs) {
  constexpr float kMinRatio = 0.01F;
  std::vector<float> ratios(inputs, 1);
  const float typical = channels != nullptr ? median(channels->mean_square) : 0;
  if (typical > 0) {
    std::ranges::transform(channels->mean_square, ratios.begin(),
                           [&](float x) { return std::max(x / typical, kMinRatio); });
  }
  return ratios;
}

class Encoder {
 public:
  Encoder(const ModelSlimLayer& layer, Range outputs)
      : layer_(layer), matrix_(layer.source.matrix), outputs_(outputs), stored_(matrix_.read(outputs)) {}

  std::vector<TensorPiece> encode() && {
    switch (layer_.source.type) {
      case LayerType::floats: add("weight", DType::f32, {matrix_.inputs}, weights()); break;
      case LayerType::w8a8: add_static(int8_rows()); break;
      case LayerType::w8a8_dynamic: add_scales("", {1}, int8_rows().scales); break;
      case LayerType::w4a8_dynamic: add_int4(); break;
    }
    if (!stored_.bias.empty()) add("bias", DType::f32, {}, stored_.bias);
    return std::move(pieces_);
  }

 private:
  std::string name(std::string_view tensor) const {
    return layer_.source.is_bare ? matrix_.name : fmt::format("{}.{}", matrix_.name, tensor);
  }
  std::vector<float> weights() const { return dequantize(stored_, matrix_.format, matrix_.inputs); }

  // A tensor with a row of `row_shape` for each output.
  template <typename T>
  void add(std::string_view tensor, DType dtype, TensorShape row_shape, const std::vector<T>& values) {
    row_shape.insert(row_shape.begin(), matrix_.outputs);
    pieces_.push_back({name(tensor), dtype, std::move(row_shape), outputs_.begin, to_bytes(values)});
  }

  void add_scalar(std::string_view tensor, float value) {
    if (outputs_.begin == 0) {
      pieces_.push_back({name(tensor), DType::f32, {1}, 0, to_bytes(std::vector{value})});
    }
  }

  void add_scales(const std::string& suffix, const TensorShape& row_shape, const std::vector<float>& scales) {
    add("weight_scale" + suffix, DType::f32, row_shape, scales);
    add("weight_offset" + suffix, DType::f32, row_shape, std::vector<float>(scales.size()));
  }

  MatrixRows require_finite(MatrixRows rows) const {
    if (std::ranges::all_of(rows.scales, [](float scale) { return std::isfinite(scale); })) return rows;
    throw Error("{} has weights that are not finite; get the model again", matrix_.name);
  }

  MatrixRows int8_rows() {
    MatrixRows rows = require_finite(round_to_int8(weights(), matrix_.inputs));
    add("weight", DType::i8, {matrix_.inputs}, rows.values);
    return rows;
  }

  // The bias and the input's offset are both folded into the integer sum.
  void add_static(const MatrixRows& rows) {
    constexpr float kScaleOfZeros = 0x1p-16F;  // any will do that can carry the bias
    constexpr double kMaxQuantBias = 0x1p30;
    const InputQuantization input = fixed_input(*layer_.inputs);
    std::vector<float> scales;
    std::vector<int64_t> scale_bits;
    std::vector<int32_t> biases;
    for (int row = 0; row < outputs_.size(); ++row) {
      const auto* values = reinterpret_cast<const int8_t*>(&rows.values[row * matrix_.inputs]);
      const float scale =
          scales.emplace_back(rows.scales[row] == 0 ? kScaleOfZeros : rows.scales[row] * input.scale);
      const double bias = (stored_.bias.empty() ? 0.0 : stored_.bias[row]) / scale -
                          input.offset * std::accumulate(values, values + matrix_.inputs, 0.0);
      if (!(std::abs(bias) < kMaxQuantBias)) {
        throw Error("the bias of {} is too large for an integer sum; use w8a8-dynamic", matrix_.name);
      }
      scale_bits.push_back(std::bit_cast<uint32_t>(scale));
      biases.push_back(static_cast<int32_t>(std::lrint(bias)));
    }
    add_scalar("input_scale", input.scale);
    add_scalar("input_offset", input.offset);
    layer_.runs_in_bf16 ? add("deq_scale", DType::f32, {}, scales)
                        : add("deq_scale", DType::i64, {}, scale_bits);
    add("quant_bias", DType::i32, {}, biases);
  }

  MatrixRows int4_rows() const {
    if (layer_.source.keeps_codes()) return stored_;
    const auto round = layer_.source.group_size == 0 ? round_rows_to_int4 : round_to_int4;
    return round(weights(), importance(layer_.inputs, matrix_.inputs));
  }

  void add_int4() {
    const int inputs = matrix_.inputs;
    const int group_size = layer_.source.group_size;
    const MatrixRows rows = require_finite(int4_rows());
    std::vector<std::byte> packed;
    packed.reserve(rows.values.size() / 2);
    for (size_t pair = 0; pair < rows.values.size(); pair += 2 * inputs) {
      for (size_t k = pair; k < pair + inputs; ++k) {
        packed.push_back((rows.values[k] & std::byte{15}) | rows.values[k + inputs] << 4);
      }
    }
    pieces_.push_back(
        {name("weight"), DType::i8, {matrix_.outputs / 2, inputs}, outputs_.begin / 2, std::move(packed)});
    add_scales("", {1}, group_size == 0 ? rows.scales : std::vector<float>(outputs_.size(), 1));
    if (group_size != 0) add_scales("_second", {inputs / group_size}, rows.scales);
    add_scale_bias(dequantize(rows, {.element = Element::int4, .group_size = group_size}, inputs));
  }

  // The NPU takes 8 off every input and needs 8 times the weights' sum to restore it. A layer that ranks
  // split by its inputs has that sum for each sixteenth of them.
  void add_scale_bias(const std::vector<float>& rounded) {
    const MatrixRole role = layer_.source.role;
    const bool splits_inputs = role == MatrixRole::attention_output || role == MatrixRole::mlp_output ||
                               role == MatrixRole::expert_output;
    const int num_parts = splits_inputs ? 16 : 1;
    std::vector<float> sums;
    for (auto row = rounded.begin(); row != rounded.end(); row += matrix_.inputs) {
      for (int index = 0; index < num_parts; ++index) {
        const Range part = share({0, matrix_.inputs}, index, num_parts);
        sums.push_back(static_cast<float>(8 * std::accumulate(row + part.begin, row + part.end, 0.0)));
      }
    }
    add("scale_bias", DType::f32, {num_parts}, sums);
  }

  const ModelSlimLayer& layer_;
  const Matrix& matrix_;
  Range outputs_;
  MatrixRows stored_;
  std::vector<TensorPiece> pieces_;
};

}  // namespace

std::vector<TensorPiece> ModelSlimLayer::encode(Range outputs) const {
  return Encoder(*this, outputs).encode();
}

}  // namespace moraine
