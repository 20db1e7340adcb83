#pragma once

#include <cstddef>

#include "base/floats.h"
#include "checkpoint/tensor.h"

// The scales and offsets in front of a panel's values, in the type that holds them exactly.
namespace moraine::cpu {

inline void write_header(DType type, std::byte* header, int index, float value) {
  switch (type) {
    case DType::bf16: reinterpret_cast<BFloat16*>(header)[index] = BFloat16(value); break;
    case DType::f16: reinterpret_cast<Float16*>(header)[index] = Float16(value); break;
    case DType::fp8_e8m0: reinterpret_cast<PowerOfTwo*>(header)[index] = PowerOfTwo(value); break;
    default: reinterpret_cast<float*>(header)[index] = value;
  }
}

inline float read_header(DType type, const std::byte* header, int index) {
  switch (type) {
    case DType::bf16: return static_cast<float>(reinterpret_cast<const BFloat16*>(header)[index]);
    case DType::f16: return static_cast<float>(reinterpret_cast<const Float16*>(header)[index]);
    case DType::fp8_e8m0: return static_cast<float>(reinterpret_cast<const PowerOfTwo*>(header)[index]);
    default: return reinterpret_cast<const float*>(header)[index];
  }
}

}  // namespace moraine::cpu
