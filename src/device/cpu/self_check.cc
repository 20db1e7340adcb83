#include "device/cpu/self_check.h"

#include <cmath>

#include "checkpoint/gaussian.h"

namespace moraine::cpu {
namespace {

constexpr int kCheckedOutputs = 80;  // a wide tile and a narrow one
constexpr int kManyRows = 17;        // likewise, on AMX

bool multiplies_correctly(const Kernels& kernels, const MatrixFormat& format) {
  const bool by_blocks = format.input.kind == InputQuantization::Kind::per_block;
  const bool finds_scale = by_blocks || format.input.kind == InputQuantization::Kind::per_token;
  const int num_inputs = by_blocks ? 96 : 77;
  Matrix matrix{.outputs = kCheckedOutputs, .inputs = num_inputs, .format = format};
  const MatrixRows rows = gaussian_reader(matrix, 1)({0, kCheckedOutputs});
  const PanelLayout layout(matrix, kernels.word_format);
  std::vector<std::byte> memory(PackedMatrix::bytes_for(layout));
  PackedMatrix packed(layout, memory.data());
  packed.pack(rows, {0, kCheckedOutputs});

  // Whole numbers from -128 up, which quantising to int8 leaves as they are.
  std::vector<float> x(num_inputs);
  for (int k = 0; k < num_inputs; ++k) x[k] = static_cast<float>(k * 51 % 256 - 128);
  for (int k = 0; finds_scale && k < num_inputs; ++k) x[k] = k % 32 == 0 ? 127 : std::max(x[k], -127.0F);
  std::vector<std::byte> quantized(layout.quantized_row_bytes + kLineBytes);
  if (layout.is_integer()) kernels.quantize(x.data(), layout, quantized.data());
  const std::byte* input = layout.is_integer() ? quantized.data() : reinterpret_cast<std::byte*>(x.data());
  std::vector<std::array<float, kCheckedOutputs>> y(1 + kManyRows);
  const std::vector inputs(y.size(), input);
  std::vector<float*> outputs(y.size());
  std::ranges::transform(y, outputs.begin(), [](auto& row) { return row.data(); });
  kernels.multiply({packed, 0, 1, std::span(inputs).first(1), std::span(outputs).first(1)});
  kernels.multiply({packed, 0, 1, std::span(inputs).last(kManyRows), std::span(outputs).last(kManyRows)});
  if (std::ranges::count(y, y[0]) != std::ssize(y)) return false;

  const std::vector<float> weights = dequantize(rows, format, num_inputs);
  const double tolerance = format.element == Element::int16 ? 0.5 : 0.01;  // the sums are near 1,000
  for (int n = 0; n < kCheckedOutputs; ++n) {
    double expected = 0;
    for (int k = 0; k < num_inputs; ++k) expected += double{x[k]} * weights[n * num_inputs + k];
    const bool is_close = std::abs(y[0][n] - expected) < tolerance;
    if (!is_close) return false;
  }
  return true;
}

}  // namespace

bool multiplies_correctly(const Kernels& kernels) {
  using enum Element;
  const InputQuantization whole{InputQuantization::Kind::fixed};
  const std::vector<MatrixFormat> formats = {
      {f32},
      {bf16},
      {f16},
      {fp8},
      {int8},
      {.element = fp4, .group_size = 32, .scale_type = DType::fp8_e8m0},
      {.element = int8, .input = whole},
      {.element = int4, .input = whole},
      {.element = int4,
       .group_size = 32,
       .scale_type = DType::i8,
       .input = {InputQuantization::Kind::per_token}},
      {.element = int4, .input = {InputQuantization::Kind::per_block}},
      {.element = fp4, .input = {InputQuantization::Kind::per_block}},
      {.element = int16, .input = {InputQuantization::Kind::per_group}}};
  return std::ranges::all_of(
      formats, [&](const MatrixFormat& format) { return multiplies_correctly(kernels, format); });
}

}  // namespace moraine::cpu
