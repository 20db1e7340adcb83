#include "device/ascend/simulator/operators/kernels.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <type_traits>

#include "base/floats.h"

#ifdef __x86_64__
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

namespace moraine::simulator {
namespace {

// Calls `function` with a value of the C++ type that holds `type`, if there is one.
void with_type(aclDataType type, const auto& function) {
  switch (type) {
    case ACL_FLOAT: return function(float{});
    case ACL_FLOAT16: return function(Float16{});
    case ACL_BF16: return function(BFloat16{});
    case ACL_INT8: return function(int8_t{});
    case ACL_BOOL:
    case ACL_UINT8: return function(uint8_t{});
    case ACL_INT16: return function(int16_t{});
    case ACL_UINT16: return function(uint16_t{});
    case ACL_INT32: return function(int32_t{});
    case ACL_UINT32: return function(uint32_t{});
    case ACL_INT64: return function(int64_t{});
    case ACL_UINT64: return function(uint64_t{});
    default: return;
  }
}

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_integral_v<To> && std::is_integral_v<From>) {
    return static_cast<To>(value);
  } else if constexpr (std::is_integral_v<To>) {
    const auto real = static_cast<float>(value);
    return static_cast<To>(std::isnan(real) ? 0 : static_cast<int64_t>(std::clamp(real, -9e18F, 9e18F)));
  } else {
    return static_cast<To>(static_cast<float>(value));
  }
}

VECTORISED void widen_bf16(const uint16_t* from, float* to, size_t count) {
  for (size_t i = 0; i < count; ++i) to[i] = std::bit_cast<float>(uint32_t{from[i]} << 16);
}

// By masks, since compilers do not vectorise the conversion of halves.
VECTORISED void widen_fp16(const uint16_t* from, float* to, size_t count) {
  constexpr uint32_t kBias = 112 << 23;
  for (size_t i = 0; i < count; ++i) {
    const int32_t magnitude = from[i] & 0x7fff;
    const uint32_t is_subnormal = -static_cast<uint32_t>(magnitude < 0x400);
    const uint32_t is_special = -static_cast<uint32_t>(magnitude >= 0x7c00);
    const uint32_t normal = (magnitude << 13) + kBias + (is_special & kBias);
    const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    const uint32_t sign = (from[i] & 0x8000U) << 16;
    to[i] = std::bit_cast<float>(sign | (subnormal & is_subnormal) | (normal & ~is_subnormal));
  }
}

VECTORISED void widen_int8(const int8_t* __restrict from, int16_t* __restrict to, size_t count) {
  for (size_t i = 0; i < count; ++i) to[i] = from[i];
}

constexpr int kLanes = 8;
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));

template <int kRows, int kColumns>
[[gnu::always_inline]] inline void dot_tile(const float* a, const float* b, int64_t depth, float* out,
                                            int64_t out_stride) {
  Lanes sums[kRows][kColumns] = {};
  const int64_t whole = depth / kLanes * kLanes;
  for (int64_t k = 0; k < whole; k += kLanes) {
    for (int j = 0; j < kColumns; ++j) {
      Lanes right;
      std::memcpy(&right, b + j * depth + k, sizeof right);
      for (int i = 0; i < kRows; ++i) {
        Lanes left;
        std::memcpy(&left, a + i * depth + k, sizeof left);
        sums[i][j] += left * right;
      }
    }
  }
#pragma GCC unroll 8
  for (int at = 0; at < kRows * kColumns; ++at) {
    const int i = at / kColumns;
    const int j = at % kColumns;
    const Lanes lanes = sums[i][j];
    float sum =
        ((lanes[0] + lanes[4]) + (lanes[1] + lanes[5])) + ((lanes[2] + lanes[6]) + (lanes[3] + lanes[7]));
    for (int64_t k = whole; k < depth; ++k) sum += a[i * depth + k] * b[j * depth + k];
    out[i * out_stride + j] = sum;
  }
}

template <int kRows>
[[gnu::always_inline]] inline void dot_strip(const float* a, const float* b, int64_t b_rows, int64_t depth,
                                             float* out, int64_t out_stride) {
  int64_t j = 0;
  for (; j + 4 <= b_rows; j += 4) dot_tile<kRows, 4>(a, b + j * depth, depth, out + j, out_stride);
  for (; j < b_rows; ++j) dot_tile<kRows, 1>(a, b + j * depth, depth, out + j, out_stride);
}

VECTORISED void dot_floats(const float* a, int64_t a_rows, const float* b, int64_t b_rows, int64_t depth,
                           float* out, int64_t out_stride) {
  int64_t i = 0;
  for (; i + 2 <= a_rows; i += 2) {
    dot_strip<2>(a + i * depth, b, b_rows, depth, out + i * out_stride, out_stride);
  }
  if (i < a_rows) dot_strip<1>(a + i * depth, b, b_rows, depth, out + i * out_stride, out_stride);
}

VECTORISED int32_t dot_ints(const int16_t* a, const int16_t* b, int64_t depth) {
  int32_t sum = 0;
  for (int64_t k = 0; k < depth; ++k) sum += a[k] * b[k];
  return sum;
}

VECTORISED void add_rows(const float* weights, size_t count, const float* __restrict rows, size_t width,
                         float* __restrict sum) {
  for (size_t row = 0; row < count; ++row) {
    const float weight = weights[row];
    for (size_t i = 0; i < width; ++i) sum[i] += weight * rows[row * width + i];
  }
}

}  // namespace

int64_t size_of(aclDataType type) {
  int64_t size = 0;
  with_type(type, [&](auto value) { size = sizeof value; });
  return size;
}

template <class T>
void widen(aclDataType type, const std::byte* from, int64_t stride, std::span<T> to) {
  if constexpr (std::is_same_v<T, float>) {
    const auto* halves = reinterpret_cast<const uint16_t*>(from);
    if (stride == 1 && type == ACL_BF16) return widen_bf16(halves, to.data(), to.size());
    if (stride == 1 && type == ACL_FLOAT16) return widen_fp16(halves, to.data(), to.size());
  } else if constexpr (std::is_same_v<T, int16_t>) {
    const auto* codes = reinterpret_cast<const int8_t*>(from);
    if (stride == 1 && type == ACL_INT8) return widen_int8(codes, to.data(), to.size());
  }
  with_type(type, [=]<class Stored>(Stored) {
    const auto* stored = reinterpret_cast<const Stored*>(from);
    for (size_t i = 0; i < to.size(); ++i) to[i] = convert<T>(stored[i * stride]);
  });
}

template <class T>
void narrow(std::span<const T> from, aclDataType type, std::byte* to, int64_t stride) {
  if (type == ACL_BOOL) {
    for (size_t i = 0; i < from.size(); ++i) to[i * stride] = static_cast<std::byte>(from[i] != 0);
    return;
  }
  with_type(type, [=]<class Stored>(Stored) {
    auto* stored = reinterpret_cast<Stored*>(to);
    for (size_t i = 0; i < from.size(); ++i) stored[i * stride] = convert<Stored>(from[i]);
  });
}

template void widen(aclDataType, const std::byte*, int64_t, std::span<float>);
template void widen(aclDataType, const std::byte*, int64_t, std::span<int16_t>);
template void widen(aclDataType, const std::byte*, int64_t, std::span<int64_t>);
template void narrow(std::span<const float>, aclDataType, std::byte*, int64_t);
template void narrow(std::span<const int64_t>, aclDataType, std::byte*, int64_t);

void round_to(aclDataType type, std::span<float> values) {
  std::vector<std::byte> stored(values.size() * size_of(type));
  narrow<float>(values, type, stored.data(), 1);
  widen(type, stored.data(), 1, values);
}

float round_to_int8(float value) {
  return std::isnan(value) ? 0 : std::rint(std::clamp(value, -128.0F, 127.0F));
}

float quantize_row(std::span<float> row) {
  float peak = 0;
  for (const float value : row) peak = std::isnan(value) ? value : std::max(peak, std::abs(value));
  const float scale = peak / 127;
  for (float& value : row) value = round_to_int8(value / scale);
  return scale;
}

void softmax(std::span<float> row) {
  float peak = -INFINITY;
  for (const float value : row) peak = std::max(peak, value);
  float sum = 0;
  for (float& value : row) {
    value = std::exp(value - peak);
    sum += value;
  }
  for (float& value : row) value /= sum;
}

Ints largest(std::span<const float> values, int64_t count) {
  Ints order(values.size());
  std::iota(order.begin(), order.end(), 0);
  const auto key = [&](int64_t i) { return std::isnan(values[i]) ? INFINITY : values[i]; };
  std::partial_sort(order.begin(), order.begin() + count, order.end(),
                    [&](int64_t a, int64_t b) { return key(a) != key(b) ? key(a) > key(b) : a < b; });
  order.resize(count);
  return order;
}

void dot_rows(const float* a, int64_t a_rows, const float* b, int64_t b_rows, int64_t depth, float* out,
              int64_t out_stride) {
  dot_floats(a, a_rows, b, b_rows, depth, out, out_stride);
}

void dot_rows(const int16_t* a, int64_t a_rows, const int16_t* b, int64_t b_rows, int64_t depth, int64_t* out,
              int64_t out_stride) {
  for (int64_t i = 0; i < a_rows; ++i) {
    for (int64_t j = 0; j < b_rows; ++j) {
      out[i * out_stride + j] = dot_ints(a + i * depth, b + j * depth, depth);
    }
  }
}

void add_weighted(std::span<const float> weights, const float* rows, std::span<float> sum) {
  add_rows(weights.data(), weights.size(), rows, sum.size(), sum.data());
}

}  // namespace moraine::simulator
