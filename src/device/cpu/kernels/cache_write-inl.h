#pragma once

#include "device/cpu/kernels/vector-inl.h"

namespace moraine::cpu::MORAINE_ISA {

// `count` floats that belong at `channel` of a token's keys or values, in the cache's units.
MORAINE_INLINE Floats as_held(const float* token, const CacheLayer::Scaling& scaling, int channel,
                              int count) {
  const Floats x = load(token + channel, count);
  if (scaling.scale.empty()) return x;
  return x / load(&scaling.scale[channel], count) + load(&scaling.offset[channel], count);
}

// The bits of the nearest Float8, which is at most its largest.
MORAINE_INLINE Ints round_to_float8(Floats x) {
  constexpr float kSmallestNormal = 0x1p-6F;
  const Floats size = min(abs(x), broadcast(448));
  // A sum of this size has room for three bits of the mantissa.
  const Floats rounder = max(Floats(Ints(size) & 0x7f800000), broadcast(kSmallestNormal)) * 0x1p20F;
  const Ints steps = Ints(size + rounder) - Ints(rounder);
  const Ints binades = (Ints(rounder) - Ints(broadcast(kSmallestNormal * 0x1p20F))) >> 20;
  return (binades + steps) | (Ints(x) >> 24 & 0x80);
}

template <typename T>
MORAINE_INLINE void narrow(const float* token, const CacheLayer::Scaling& scaling, int channel, int count,
                           T (&out)[kLanes]) {
  const Floats x = as_held(token, scaling, channel, count);
  if constexpr (std::is_same_v<T, Float16>) {
    store(out, x);
  } else if constexpr (std::is_same_v<T, int8_t>) {
    const Ints rounded = round_to_int8(x);
    for (int lane = 0; lane < kLanes; ++lane) out[lane] = static_cast<int8_t>(rounded[lane]);
  } else if constexpr (std::is_same_v<T, Float8>) {
    const Ints rounded = round_to_float8(x);
    for (int lane = 0; lane < kLanes; ++lane) out[lane] = {static_cast<uint8_t>(rounded[lane])};
  } else {
    for (int lane = 0; lane < kLanes; ++lane) out[lane] = static_cast<T>(x[lane]);
  }
}

template <typename T>
void write_cache_as(const CacheLayer& cache, int slot, const float* keys, const float* values) {
  const int run_length = cache.run_length;
  const int position = slot % run_length;
  for (int head = 0; head < cache.num_heads; ++head) {
    const CacheLayer::Run run = cache.run(slot / cache.block_size, head, slot % cache.block_size);
    T* key_column = reinterpret_cast<T*>(run.keys) + position;
    T* value_line = reinterpret_cast<T*>(run.values) + position * kPanelWidth;
    for_each_vector(cache.head_dim, [&](int dim, int count) MORAINE_INLINE_LAMBDA {
      const int channel = head * cache.head_dim + dim;
      T narrowed[kLanes];
      narrow(keys, cache.key_scaling, channel, count, narrowed);
      MORAINE_UNROLL
      for (int lane = 0; lane < count; ++lane) key_column[(dim + lane) * run_length] = narrowed[lane];
      narrow(values, cache.value_scaling, channel, count, narrowed);
      std::memcpy(value_line + dim / kPanelWidth * run_length * kPanelWidth + dim % kPanelWidth, narrowed,
                  count * sizeof(T));
    });
  }
}

template <typename T>
void write_rows_as(const CacheLayer& cache, int slot, const float* heads) {
  for (int head = 0; head < cache.num_heads; ++head) {
    T* row = reinterpret_cast<T*>(cache.row(slot / cache.block_size, head, slot % cache.block_size));
    for_each_vector(cache.head_dim, [&](int dim, int count) MORAINE_INLINE_LAMBDA {
      T narrowed[kLanes];
      narrow(heads, cache.key_scaling, head * cache.head_dim + dim, count, narrowed);
      std::memcpy(row + dim, narrowed, count * sizeof(T));
    });
  }
}

}  // namespace moraine::cpu::MORAINE_ISA
