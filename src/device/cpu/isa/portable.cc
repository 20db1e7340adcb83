// The compiler's own vectors, for any CPU. It is also the checklist for a new instruction set.
#include "device/cpu/isa/prelude.h"

#define MORAINE_ISA portable

namespace moraine::cpu::portable {

constexpr std::string_view kName = "portable";
constexpr int kLanes = 4;
using Floats = VectorOf<float, kLanes>;
using Ints = VectorOf<int32_t, kLanes>;

// How many rows a tile of a product has at most, and how many vectors of sums the registers hold.
constexpr int kFloatTileRows = 2;
constexpr int kFloatAccumulators = 4;
constexpr int kIntegerTileRows = 2;
constexpr int kIntegerAccumulators = 4;

// How far decode prefetches down each of four streams of weights.
constexpr int kBytesAhead = 256;

template <typename T>
MORAINE_INLINE Floats load(const T* from) {
  return Floats{static_cast<float>(from[0]), static_cast<float>(from[1]), static_cast<float>(from[2]),
                static_cast<float>(from[3])};
}

// Without a conversion instruction: move the fields into a float, and correct the exponent's bias.
MORAINE_INLINE Floats load(const Float16* from) {
  const Ints bits = {from[0].bits, from[1].bits, from[2].bits, from[3].bits};
  const Ints magnitude = Ints(Floats((bits & 0x7fff) << 13) * 0x1p112F);
  const Ints not_finite = (bits & 0x7c00) == 0x7c00;
  return Floats(magnitude | (not_finite & 0x7f800000) | (((bits & 0x8000) != 0) & INT32_MIN));
}

MORAINE_INLINE void store(Float16* to, Floats x) {
  for (int lane = 0; lane < kLanes; ++lane) to[lane] = Float16(x[lane]);
}

MORAINE_INLINE void store_codes(int32_t* to, Ints x) { std::memcpy(to, &x, sizeof x); }

MORAINE_INLINE void store_codes(int8_t* to, Ints x) {
  for (int lane = 0; lane < kLanes; ++lane) to[lane] = static_cast<int8_t>(x[lane]);
}

MORAINE_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }

// Both give b if either is NaN.
MORAINE_INLINE Floats max(Floats a, Floats b) { return a > b ? a : b; }
MORAINE_INLINE Floats min(Floats a, Floats b) { return a < b ? a : b; }

// multiply_add() on the sums of a tile, which should stay in their registers.
MORAINE_INLINE Floats add_product(Floats sums, Floats a, Floats b) { return a * b + sums; }

MORAINE_INLINE Ints broadcast_word(const void* from) { return *static_cast<const int32_t*>(from) + Ints{}; }

// Two bytes into the signed halves of each word.
MORAINE_INLINE Ints load_pairs(const int8_t* from) {
  VectorOf<int8_t, 2 * kLanes> bytes;
  std::memcpy(&bytes, from, sizeof bytes);
  return Ints(__builtin_convertvector(bytes, VectorOf<int16_t, 2 * kLanes>));
}

// Adds, within each word, the products of its two signed halves.
MORAINE_INLINE Ints add_pair_products(Ints sums, Ints a, Ints b) {
  return sums + (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
}

// Adds, within each word, the unsigned weights times the signed codes of every plane. Both are as wide as
// a Code.
struct ByteDot {
  using Code = int32_t;
  static constexpr bool kSignedWeights = false;  // see WordFormat

  template <int kPlanes>
  MORAINE_INLINE static Ints add(Ints sums, const Ints (&weights)[kPlanes], const Ints (&codes)[kPlanes]) {
    MORAINE_UNROLL
    for (int plane = 0; plane < kPlanes; ++plane) sums += weights[plane] * codes[plane];
    return sums;
  }
};

// May keep a Sum in each half of a word, for kLinesPerRun lines. scale() multiplies each by its own factor
// and adds them up, and widen() only adds them.
struct NibbleDot : ByteDot {
  using Sum = int32_t;

  MORAINE_INLINE static Ints scale(Ints sums, Ints scales) { return sums * scales; }
  MORAINE_INLINE static Ints widen(Ints sums) { return sums; }
};

// For blocks: adds, within each word, four weights of so many bits times four signed bytes.
template <int kBits>
struct BlockDot {
  static constexpr bool kSignedWeights = false;
  static constexpr int kNarrowPlanes = 0;  // if not 0, so many may be added to zeros, and then need widen()

  MORAINE_INLINE static Ints add(Ints sums, Ints weights, Ints codes) {
    MORAINE_UNROLL
    for (int shift = 0; shift < 32; shift += 8) {
      sums += (weights >> shift & 0xff) * (codes << (24 - shift) >> 24);
    }
    return sums;
  }
  MORAINE_INLINE static Ints widen(Ints sums) { return sums; }
};

// For each byte, from 0 to 15, that entry of a table which every 16 bytes of a vector hold.
MORAINE_INLINE Ints look_up_bytes(Ints table, Ints indices) {
  using Bytes = VectorOf<uint8_t, sizeof(Ints)>;
  Bytes entries;
  for (size_t i = 0; i < sizeof entries; ++i) entries[i] = Bytes(table)[Bytes(indices)[i]];
  return Ints(entries);
}

}  // namespace moraine::cpu::portable

#include "device/cpu/kernels/table-inl.h"
