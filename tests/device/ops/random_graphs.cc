#include "device/ops/random_graphs.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/floats.h"
#include "checkpoint/blocks/coded_rows.h"
#include "checkpoint/whole_scales.h"

namespace moraine::testing {
namespace {

template <typename T>
void append_bytes(std::vector<std::byte>& bytes, T value) {
  bytes.resize(bytes.size() + sizeof value);
  std::memcpy(&bytes[bytes.size() - sizeof value], &value, sizeof value);
}

template <typename T>
std::vector<T> rows_of(const std::vector<T>& all, int outputs, Range rows) {
  const ptrdiff_t row_size = std::ssize(all) / outputs;
  return {all.begin() + rows.begin * row_size, all.begin() + rows.end * row_size};
}

float rounded_to(DType type, float value) {
  if (type == DType::bf16) return static_cast<float>(BFloat16(value));
  if (type == DType::f16) return static_cast<float>(Float16(value));
  return type == DType::fp8_e8m0 ? static_cast<float>(PowerOfTwo(value)) : value;
}

}  // namespace

std::vector<float> Random::floats(size_t count, float deviation, float mean) {
  std::vector<float> values(count);
  std::ranges::generate(values, [&] { return std::normal_distribution(mean, deviation)(engine_); });
  return values;
}

Vector Random::vector(int size, float deviation, float mean) {
  return {"vector", size, [values = floats(size, deviation, mean)] { return values; }};
}

Norm Random::norm(int width, bool has_bias, bool centered) {
  return {vector(width), has_bias ? std::optional(vector(width)) : std::nullopt, 1e-5F, centered};
}

std::vector<std::byte> Random::block(const BlockType& type) {
  std::vector<std::byte> bytes(type.bytes);
  const auto draw = [&] { return std::byte(between(0, 255)); };
  std::ranges::generate(bytes, draw);
  const auto is_modest = [](float scale) { return std::abs(scale) > 1e-4 && std::abs(scale) <= 1; };
  for (CodedBlock decoded; true; std::ranges::generate(bytes, draw)) {
    type.decode(bytes.data(), decoded);
    if (is_modest(decoded.scale) && (!type.coding.has_minimums() || is_modest(decoded.minimum_scale))) {
      return bytes;
    }
  }
}

Matrix Random::matrix(int outputs, int inputs, const MatrixFormat& format) {
  MatrixRows all;
  for (const float value : floats(outputs * inputs, 0.2F)) {
    switch (format.element) {
      case Element::f32: append_bytes(all.values, value); break;
      case Element::bf16: append_bytes(all.values, BFloat16(value)); break;
      case Element::f16: append_bytes(all.values, Float16(value)); break;
      case Element::fp8: append_bytes<uint8_t>(all.values, between(0, 0x7e) | between(0, 1) << 7); break;
      case Element::int8: append_bytes<int8_t>(all.values, between(-128, 127)); break;
      case Element::fp4:
      case Element::int4: append_bytes<int8_t>(all.values, between(-8, 7)); break;
      case Element::blocks: break;
      case Element::int16: append_bytes<int16_t>(all.values, between(-4000, 4000)); break;
    }
  }
  const int num_scales = format.blocks != nullptr ? 0 : outputs * format.num_groups(inputs);
  while (format.blocks != nullptr && std::ssize(all.values) < outputs * format.value_bytes(inputs)) {
    std::ranges::copy(block(*format.blocks), std::back_inserter(all.values));
  }
  if (format.has_scales()) all.scales = floats(num_scales, has_four_bits(format.element) ? 0.05F : 0.003F);
  if (format.has_offsets) all.offsets = floats(num_scales, has_four_bits(format.element) ? 3 : 20);
  for (std::vector<float>* column : {&all.scales, &all.offsets}) {
    for (float& value : *column) value = rounded_to(format.scale_type, value);
  }
  for (int row = 0; format.scale_type == DType::i8 && row < outputs; ++row) {
    round_to_whole_units(
        std::span(all.scales).subspan(row * format.num_groups(inputs), format.num_groups(inputs)));
  }
  if (format.input.kind == InputQuantization::Kind::fixed) {
    std::generate_n(std::back_inserter(all.sum_bias), outputs, [&] { return between(-9999, 9999); });
  }
  all.bias = floats(outputs);
  return {"matrix", "random", outputs, inputs, format, [all, outputs](Range rows) {
            return MatrixRows{rows_of(all.values, outputs, rows), rows_of(all.scales, outputs, rows),
                              rows_of(all.offsets, outputs, rows), rows_of(all.sum_bias, outputs, rows),
                              rows_of(all.bias, outputs, rows)};
          }};
}

Value Random::gated_delta(GraphBuilder& builder, const StateSpec& spec, int num_key_heads) {
  const int num_channels = 2 * num_key_heads * spec.key_dim + spec.num_heads * spec.value_dim;
  const int width = num_channels + spec.num_heads * spec.value_dim;
  const Value x = builder.input(kInput, width + 2 * spec.num_heads);
  const Value projected = pick(builder, x, {{0, width}});
  const Value head_gates = pick(builder, x, {{width, builder.width(x)}});
  return builder.apply(op::GatedDelta{.state = builder.add_state(spec),
                                      .num_key_heads = num_key_heads,
                                      .taps = vector(spec.num_taps * num_channels, 1, 0),
                                      .log_rates = vector(spec.num_heads, 2, -2),
                                      .step_biases = vector(spec.num_heads, 1, 0),
                                      .norm = {.gain = vector(spec.value_dim), .epsilon = 1e-3F}},
                       projected, head_gates);
}

std::vector<NamedFormat> all_formats() {
  using enum Element;
  const InputQuantization dynamic{InputQuantization::Kind::per_token};
  const InputQuantization rotated{.kind = InputQuantization::Kind::per_token, .rotate = true};
  const InputQuantization fixed{InputQuantization::Kind::fixed, 0.011F, -9};  // narrow, so that inputs clip
  return {{"f32", {f32}},
          {"bf16", {bf16}},
          {"f16", {f16}},
          {"fp8", {.element = fp8, .group_size = 24}},
          {"w8a16", {.element = int8, .has_offsets = true}},
          {"w8a16_groups", {.element = int8, .group_size = 7, .has_offsets = true}},
          {"mxfp4", {.element = fp4, .group_size = 32, .scale_type = DType::fp8_e8m0}},
          {"w4a16", {.element = int4}},
          {"w4a16_groups", {.element = int4, .group_size = 32, .scale_type = DType::bf16}},
          {"w4a16_odd_groups",
           {.element = int4, .group_size = 11, .has_offsets = true, .scale_type = DType::f16}},
          {"w8a8_static", {.element = int8, .input = fixed}},
          {"w8a8_dynamic", {.element = int8, .input = dynamic}},
          {"w8a8_groups", {.element = int8, .group_size = 10, .input = dynamic}},
          {"w8a8_rotated", {.element = int8, .input = rotated}},
          {"w16a16", {.element = int16, .group_size = 51, .input = {InputQuantization::Kind::per_group}}},
          {"w4a8", {.element = int4, .input = dynamic}},
          {"w4a8_odd_groups", {.element = int4, .group_size = 13, .input = dynamic}},
          {"w4a8_rotated", {.element = int4, .group_size = 32, .scale_type = DType::i8, .input = rotated}}};
}

}  // namespace moraine::testing
