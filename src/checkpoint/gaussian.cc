#include "checkpoint/gaussian.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <random>

#include "base/floats.h"
#include "base/random.h"
#include "base/vectors.h"

namespace moraine {
namespace {

// Drawing a number for each weight would take a minute. Rows are pieced together from a pool that stays in
// the processor's cache, in pieces short enough that no two rows are alike.
constexpr int kPoolValues = 1 << 16;
constexpr int kPieceValues = 256;

// The stored value that stands for one deviation, in the formats that have scales.
float steps_per_deviation(Element element) { return has_four_bits(element) ? 2.5F : 32.0F; }

Float8 to_float8(float value) {
  int exponent = 0;
  std::frexp(std::max(std::abs(value), 0x1p-6F), &exponent);
  const auto eighths = static_cast<int>(std::lrint(std::ldexp(std::abs(value), 4 - exponent)));
  return {static_cast<uint8_t>((value < 0 ? 0x80 : 0) | ((exponent + 5) * 8 + eighths))};
}

int8_t to_integer(float value, float limit) {
  return static_cast<int8_t>(std::lrint(std::clamp(value, -limit, limit)));
}

int8_t to_code(float value, Element element) {
  const CodeBook& book = code_book(element);
  const auto* nearest =
      std::ranges::min_element(book, {}, [value](float entry) { return std::abs(entry - value); });
  return static_cast<int8_t>(nearest - book.begin() + kLowestCode);
}

float nearest_scale(float scale, DType type) {
  if (type == DType::fp8_e8m0 || type == DType::i8) return std::exp2(std::round(std::log2(scale)));
  return type == DType::f32 ? scale : static_cast<float>(BFloat16(scale));  // which an f16 holds too
}

template <typename Narrow>
std::vector<std::byte> draw(float deviation, Narrow narrow) {
  std::mt19937 random;
  std::normal_distribution<float> normal(0, deviation);
  std::vector<decltype(narrow(0.0F))> values(kPoolValues + kPieceValues);
  for (auto& value : values) value = narrow(normal(random));
  return to_bytes(values);
}

std::vector<std::byte> draw_pool(Element element, float deviation) {
  const float steps = steps_per_deviation(element);
  switch (element) {
    case Element::f32: return draw(deviation, [](float x) { return x; });
    case Element::bf16: return draw(deviation, [](float x) { return BFloat16(x); });
    case Element::f16: return draw(deviation, [](float x) { return Float16(x); });
    case Element::fp8: return draw(steps, to_float8);
    case Element::fp4: return draw(steps, [](float x) { return to_code(x, Element::fp4); });
    case Element::int8: return draw(steps, [](float x) { return to_integer(x, 127); });
    case Element::blocks:
    case Element::int16: return draw(steps, [](float x) { return int16_t{to_integer(x, 127)}; });
    case Element::int4: break;
  }
  return draw(steps, [](float x) { return to_integer(x, 7); });
}

const std::vector<std::byte>& pool_of(Element element, float deviation) {
  static std::mutex mutex;
  static std::map<std::pair<Element, float>, std::vector<std::byte>> pools;
  const std::scoped_lock lock(mutex);
  std::vector<std::byte>& pool = pools[{element, deviation}];
  if (pool.empty()) pool = draw_pool(element, deviation);
  return pool;
}

std::vector<std::byte> cut_rows(const std::vector<std::byte>& pool, int value_bytes, uint64_t seed,
                                Range rows, int inputs) {
  std::vector<std::byte> values;
  values.reserve(static_cast<size_t>(rows.size()) * inputs * value_bytes);
  // Several pieces even in a short row, for the sake of tiny models.
  const int piece_values = std::min(kPieceValues, ceil_div(inputs, 4));
  for (int row = rows.begin; row < rows.end; ++row) {
    const uint64_t row_seed = mix(seed + row);
    for (int k = 0; k < inputs; k += piece_values) {
      const std::byte* piece = &pool[mix(row_seed + k) % kPoolValues * value_bytes];
      values.insert(values.end(), piece, piece + std::min(piece_values, inputs - k) * value_bytes);
    }
  }
  return values;
}

}  // namespace

std::function<MatrixRows(Range)> gaussian_reader(const Matrix& matrix, float deviation) {
  const uint64_t seed = std::hash<std::string>()(matrix.name);
  return [seed, deviation, format = matrix.format, inputs = matrix.inputs](Range rows) {
    const Element element = format.element;
    MatrixRows result{cut_rows(pool_of(element, deviation), element_bytes(element), seed, rows, inputs)};
    const size_t num_groups = static_cast<size_t>(rows.size()) * format.num_groups(inputs);
    const float scale = deviation / steps_per_deviation(element) * format.input.scale;
    if (format.has_scales()) result.scales.assign(num_groups, nearest_scale(scale, format.scale_type));
    if (format.has_offsets) result.offsets.assign(num_groups, 0);
    return result;
  };
}

}  // namespace moraine
