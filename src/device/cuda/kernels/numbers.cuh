#pragma once

#include "device/cuda/kernels/threads.cuh"

// Narrow types and norms.
namespace moraine::cuda {

inline constexpr float kLargestFloat = 3.402823466e38F;

__device__ inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }
__device__ inline float silu(float x) { return x * sigmoid(x); }
__device__ inline float softplus(float x) { return fmaxf(x, 0) + log1pf(expf(-fabsf(x))); }
__device__ inline float round_to_int8(float x) { return fminf(fmaxf(rintf(x), -128), 127); }

// To bf16 or f16. What does not fit becomes infinite, and fails its request.
__device__ inline uint32_t narrowed(float x, Type type) {
  return type == Type::bf16 ? float_to_bfloat(x) : float_to_half(x);
}

__device__ inline uint32_t narrowed_pair(float low, float high, Type type) {
  if (type == Type::bf16) return floats_to_bfloats(low, high);
  return narrowed(low, type) | narrowed(high, type) << 16;
}

template <typename Value>
__device__ uint4 narrowed_eight(Value value, Type type) {
  return {narrowed_pair(value(0), value(1), type), narrowed_pair(value(2), value(3), type),
          narrowed_pair(value(4), value(5), type), narrowed_pair(value(6), value(7), type)};
}

// e4m3fn has the fields of a half whose exponent bias is 8 more.
__device__ inline float fp8_to_float(uint32_t bits) {
  if ((bits & 0x7f) == 0x7f) return NAN;
  return half_to_float(static_cast<uint16_t>((bits & 0x80) << 8 | (bits & 0x7f) << 7)) * 256;
}

__device__ inline float int4_to_float(uint32_t bits) {
  return static_cast<float>(static_cast<int>((bits & 15) ^ 8) - 8);
}

// e2m1 likewise, by 14.
__device__ inline float fp4_to_float(uint32_t bits) {
  return half_to_float(static_cast<uint16_t>((bits & 8) << 12 | (bits & 7) << 9)) * 16384;
}

// Of any type but the last two, which only coded weights have.
__device__ inline float load_value(const std::byte* data, Type type, int64_t i) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(data);
  const auto* halves = reinterpret_cast<const uint16_t*>(data);
  switch (type) {
    case Type::f32: return reinterpret_cast<const float*>(data)[i];
    case Type::bf16: return __uint_as_float(uint32_t{halves[i]} << 16);
    case Type::f16: return half_to_float(halves[i]);
    case Type::fp8: return fp8_to_float(bytes[i]);
    case Type::int8: return static_cast<int8_t>(bytes[i]);
    case Type::fp4: return fp4_to_float(bytes[i / 2] >> (i % 2 * 4));
    default: break;
  }
  return int4_to_float(bytes[i / 2] >> (i % 2 * 4));
}

// As a float of 32 or 16 bits, or as the int8 that it already is.
__device__ inline void store_value(std::byte* data, Type type, int64_t i, float x) {
  if (type == Type::f32) {
    reinterpret_cast<float*>(data)[i] = x;
  } else if (type == Type::int8) {
    reinterpret_cast<int8_t*>(data)[i] = static_cast<int8_t>(x);
  } else {
    reinterpret_cast<uint16_t*>(data)[i] = static_cast<uint16_t>(narrowed(x, type));
  }
}

__device__ inline std::byte* row_of(const Operand& x, int row) { return x.data + row * x.row_bytes; }
__device__ inline float& scale_of(const Operand& x, int row) {
  return *reinterpret_cast<float*>(row_of(x, row + 1) - Operand::kScaleBytes);
}

// A norm, once it has seen its row.
struct Normalizer {
  NormView norm;
  float mean = 0;
  float factor = 1;

  __device__ float operator()(int i, float x) const {
    if (norm.gain == nullptr) return x;
    return (x - mean) * factor * norm.gain[i] + (norm.bias != nullptr ? norm.bias[i] : 0);
  }
};

// sum_of(f) adds f(x) over the row, for all the threads that share it.
template <typename SumOf>
__device__ Normalizer normalizer(const NormView& norm, int width, SumOf sum_of) {
  Normalizer result{norm};
  if (norm.gain == nullptr) return result;
  const float mean = norm.centered ? sum_of([](float x) { return x; }) / width : 0;
  result.mean = mean;
  const float length =
      sqrtf(sum_of([mean](float x) { return (x - mean) * (x - mean); }) / width + norm.epsilon);
  result.factor = length <= kLargestFloat ? 1 / length : NAN;
  return result;
}

__device__ inline Normalizer warp_normalizer(const NormView& norm, const float* x, int width) {
  return normalizer(norm, width, [=](auto term) {
    float sum = 0;
    for (int i = lane_index(); i < width; i += kWarpSize) sum += term(x[i]);
    return warp_reduce(sum, Plus());
  });
}

// Each thread reads only the columns that for_columns() gives it.
__device__ inline Normalizer block_normalizer(const NormView& norm, const float* x, int width) {
  return normalizer(norm, width, [=](auto term) {
    float sum = 0;
    for_columns(width, [=](int i) { return x[i]; }, [&](int /*i*/, float value) { sum += term(value); });
    return block_reduce(sum, Plus());
  });
}

}  // namespace moraine::cuda
