#pragma once

// The kernels with the byte products of VNNI, in plain loops that any CPU can run. The includer gives the
// lanes and the tiles.

// Nothing here needs registers, and forced inlining would take minutes to compile.
#undef MORAINE_INLINE
#undef MORAINE_INLINE_LAMBDA
#undef MORAINE_UNROLL
#define MORAINE_INLINE inline
#define MORAINE_INLINE_LAMBDA
#define MORAINE_UNROLL

namespace moraine::cpu::MORAINE_ISA {

using Floats = VectorOf<float, kLanes>;
using Ints = VectorOf<int32_t, kLanes>;

template <typename T>
Floats load(const T* from) {
  Floats x;
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = static_cast<float>(from[lane]);
  return x;
}

inline void store(Float16* to, Floats x) {
  for (int lane = 0; lane < kLanes; ++lane) to[lane] = Float16(x[lane]);
}

inline void store_codes(int8_t* to, Ints x) {
  for (int lane = 0; lane < kLanes; ++lane) to[lane] = static_cast<int8_t>(x[lane]);
}

inline Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
inline Floats add_product(Floats sums, Floats a, Floats b) { return a * b + sums; }
inline Floats max(Floats a, Floats b) { return a > b ? a : b; }
inline Floats min(Floats a, Floats b) { return a < b ? a : b; }
inline Ints broadcast_word(const void* from) { return *static_cast<const int32_t*>(from) + Ints{}; }

inline Ints load_pairs(const int8_t* from) {
  VectorOf<int8_t, 2 * kLanes> bytes;
  std::memcpy(&bytes, from, sizeof bytes);
  return Ints(__builtin_convertvector(bytes, VectorOf<int16_t, 2 * kLanes>));
}

inline Ints add_pair_products(Ints sums, Ints a, Ints b) {
  return sums + (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
}

// vpdpbusd: within each word, four unsigned bytes times four signed ones.
inline Ints add_byte_products(Ints sums, Ints weights, Ints codes) {
  const auto* unsigned_bytes = reinterpret_cast<const uint8_t*>(&weights);
  const auto* signed_bytes = reinterpret_cast<const int8_t*>(&codes);
  for (int i = 0; i < kLanes * 4; ++i) sums[i / 4] += unsigned_bytes[i] * signed_bytes[i];
  return sums;
}

inline Ints look_up_bytes(Ints table, Ints indices) {
  using Bytes = VectorOf<uint8_t, sizeof(Ints)>;
  Bytes entries;
  for (size_t i = 0; i < sizeof entries; ++i) entries[i] = Bytes(table)[i / 16 * 16 + Bytes(indices)[i]];
  return Ints(entries);
}

constexpr bool kSignedByteProducts = false;

}  // namespace moraine::cpu::MORAINE_ISA

#include "device/cpu/isa/dot_product-inl.h"
#include "device/cpu/kernels/table-inl.h"
