// The kernels with the lanes, tiles and byte products of isa/avx512.cc, in plain loops that any CPU can run.
#include "device/cpu/isa/prelude.h"

#define MORAINE_ISA emulated_avx512

// Nothing here needs registers, and forced inlining would take minutes to compile.
#undef MORAINE_INLINE
#undef MORAINE_INLINE_LAMBDA
#undef MORAINE_UNROLL
#define MORAINE_INLINE inline
#define MORAINE_INLINE_LAMBDA
#define MORAINE_UNROLL
#pragma GCC diagnostic ignored "-Wpsabi"

namespace moraine::cpu::emulated_avx512 {

constexpr std::string_view kName = "emulated-avx512";
constexpr int kLanes = 16;
using Floats = VectorOf<float, kLanes>;
using Ints = VectorOf<int32_t, kLanes>;

constexpr int kFloatTileRows = 6;
constexpr int kFloatAccumulators = 24;
constexpr int kIntegerTileRows = 4;
constexpr int kIntegerAccumulators = 16;

template <typename T>
Floats load(const T* from) {
  Floats x;
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = static_cast<float>(from[lane]);
  return x;
}

void store(Float16* to, Floats x) {
  for (int lane = 0; lane < kLanes; ++lane) to[lane] = Float16(x[lane]);
}

void store_codes(int8_t* to, Ints x) {
  for (int lane = 0; lane < kLanes; ++lane) to[lane] = static_cast<int8_t>(x[lane]);
}

Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
Floats add_product(Floats sums, Floats a, Floats b) { return a * b + sums; }
Floats max(Floats a, Floats b) { return a > b ? a : b; }
Floats min(Floats a, Floats b) { return a < b ? a : b; }
Ints broadcast_word(const void* from) { return *static_cast<const int32_t*>(from) + Ints{}; }

Ints add_pair_products(Ints sums, Ints a, Ints b) {
  return sums + (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
}

// vpdpbusd: within each word, four unsigned bytes times four signed ones.
struct ByteDot {
  using Code = int8_t;
  static constexpr bool kAddsCrossTerms = false;

  template <int kPlanes>
  static Ints add(Ints sums, const Ints (&weights)[kPlanes], const Ints (&codes)[kPlanes]) {
    const auto* unsigned_bytes = reinterpret_cast<const uint8_t*>(weights);
    const auto* signed_bytes = reinterpret_cast<const int8_t*>(codes);
    for (int i = 0; i < kPlanes * kLanes * 4; ++i) {
      sums[i / 4 % kLanes] += unsigned_bytes[i] * signed_bytes[i];
    }
    return sums;
  }
};

struct NibbleDot : ByteDot {
  static Ints widen(Ints sums) { return sums; }
};

}  // namespace moraine::cpu::emulated_avx512

#include "device/cpu/kernels/table-inl.h"
