#ifdef __x86_64__

#include "device/cpu/isa/prelude.h"

MORAINE_BEGIN_TARGET("avx2,fma,f16c")
#define MORAINE_ISA avx2

namespace moraine::cpu::avx2 {

constexpr std::string_view kName = "avx2";
constexpr int kLanes = 8;
using Floats = VectorOf<float, kLanes>;
using Ints = VectorOf<int32_t, kLanes>;

// Of 16 registers, the rest hold a panel's weights and an input.
constexpr int kFloatTileRows = 6;
constexpr int kFloatAccumulators = 12;
constexpr int kIntegerTileRows = 4;
constexpr int kIntegerAccumulators = 8;

MORAINE_INLINE __m128i load_128(const void* from) {
  return _mm_loadu_si128(static_cast<const __m128i*>(from));
}
MORAINE_INLINE __m128i load_64(const void* from) {
  return _mm_loadl_epi64(static_cast<const __m128i*>(from));
}

MORAINE_INLINE Floats load(const float* from) { return _mm256_loadu_ps(from); }
MORAINE_INLINE Floats load(const Float16* from) { return _mm256_cvtph_ps(load_128(from)); }
MORAINE_INLINE Floats load(const int8_t* from) {
  return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(load_64(from)));
}

// Loading into both halves is free, so one shuffle does the widening.
MORAINE_INLINE Floats load(const BFloat16* from) {
  const __m256i to_high_halves = _mm256_setr_epi32(0x0100ffff, 0x0302ffff, 0x0504ffff, 0x0706ffff, 0x0908ffff,
                                                   0x0b0affff, 0x0d0cffff, 0x0f0effff);
  return Floats(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_128(from)), to_high_halves));
}

MORAINE_INLINE Floats load(const Float8* from) {
  const __m128i shifted = _mm_slli_epi16(_mm_cvtepi8_epi16(load_64(from)), 7);
  return _mm256_cvtph_ps(_mm_andnot_si128(_mm_set1_epi16(0x4000), shifted)) * 256.0F;
}

MORAINE_INLINE void store(Float16* to, Floats x) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

MORAINE_INLINE void store_codes(int16_t* to, Ints x) {
  const __m128i words =
      _mm_packs_epi32(_mm256_castsi256_si128(__m256i(x)), _mm256_extracti128_si256(__m256i(x), 1));
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), words);
}

MORAINE_INLINE void store_codes(int8_t* to, Ints x) {
  int16_t words[kLanes];
  store_codes(words, x);
  _mm_storel_epi64(reinterpret_cast<__m128i*>(to), _mm_packs_epi16(load_128(words), load_128(words)));
}

MORAINE_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
MORAINE_INLINE Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
MORAINE_INLINE Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }

// A tile's sums are updated in assembly, in place and in the order written. Given intrinsics, g++ hoists the
// products and spills the sums.
MORAINE_INLINE Floats add_product(Floats sums, Floats a, Floats b) {
  asm volatile("vfmadd231ps %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
  return sums;
}

// The float form of the instruction needs no vector port.
MORAINE_INLINE Ints broadcast_word(const void* from) {
  return Ints(_mm256_broadcast_ss(static_cast<const float*>(from)));
}

MORAINE_INLINE Ints add_pair_products(Ints sums, Ints a, Ints b) {
  Ints products;
  asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sums), "=&x"(products) : "x"(a), "x"(b));
  return sums;
}

// vpmaddubsw saturates on whole bytes, so they are widened for vpmaddwd, which is exact. Winograd's form,
// (w0 + x1)(w1 + x0), then trades half of the multiplications for additions, which run on twice the ports.
struct ByteDot {
  using Code = int16_t;
  static constexpr bool kAddsCrossTerms = true;

  MORAINE_INLINE static Ints add(Ints sums, const Ints (&weights)[2], const Ints (&codes)[2]) {
    const __m256i first = _mm256_add_epi16(__m256i(weights[0]), __m256i(codes[1]));
    const __m256i second = _mm256_add_epi16(__m256i(weights[1]), __m256i(codes[0]));
    asm volatile("vpaddd %1, %0, %0" : "+x"(sums) : "x"(_mm256_madd_epi16(first, second)));
    return sums;
  }
};

struct NibbleDot {
  using Code = int8_t;

  MORAINE_INLINE static Ints add(Ints sums, const Ints (&weights)[2], const Ints (&codes)[2]) {
    const __m256i first = _mm256_maddubs_epi16(__m256i(weights[0]), __m256i(codes[0]));
    const __m256i second = _mm256_maddubs_epi16(__m256i(weights[1]), __m256i(codes[1]));
    sums = Ints(_mm256_add_epi16(__m256i(sums), _mm256_add_epi16(first, second)));
    asm volatile("" : "+x"(sums));  // only the order is pinned, so that adding to zero is still folded away
    return sums;
  }
  MORAINE_INLINE static Ints widen(Ints sums) {
    return Ints(_mm256_madd_epi16(__m256i(sums), _mm256_set1_epi16(1)));
  }
};

}  // namespace moraine::cpu::avx2

#include "device/cpu/kernels/table-inl.h"

MORAINE_END_TARGET

#endif
