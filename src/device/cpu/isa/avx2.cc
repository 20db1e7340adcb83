#ifdef __x86_64__

#include "device/cpu/isa/prelude.h"

MORAINE_BEGIN_TARGET("avx2,fma,f16c")
#define MORAINE_ISA avx2

#include "device/cpu/isa/avx-inl.h"

namespace moraine::cpu::avx2 {

constexpr std::string_view kName = "avx2";

// Were the sums updated in place, g++ would copy them after each line.
MORAINE_INLINE Ints add_pair_products(Ints sums, Ints a, Ints b) {
  Ints products;
  asm volatile("vpmaddwd %2, %1, %0" : "=x"(products) : "x"(a), "x"(b));
  asm volatile("vpaddd %2, %1, %0" : "=x"(sums) : "x"(sums), "x"(products));
  return sums;
}

// vpmaddubsw saturates, so rows keep the codes that could make it do so apart: see Leftover.
struct ByteDot {
  using Code = int8_t;
  static constexpr bool kSignedWeights = false;

  MORAINE_INLINE static Ints add(Ints sums, const Ints (&weights)[1], const Ints (&codes)[1]) {
    Ints pairs;
    asm volatile("vpmaddubsw %2, %1, %0" : "=x"(pairs) : "x"(weights[0]), "x"(codes[0]));
    asm volatile("vpmaddwd %2, %1, %1\n\tvpaddd %1, %0, %0"
                 : "+x"(sums), "+x"(pairs)
                 : "x"(_mm256_set1_epi16(1)));
    return sums;
  }

  // A bit for each word.
  MORAINE_INLINE static uint32_t saturating_words(Ints codes) {
    const __m256i pair_sums = _mm256_maddubs_epi16(_mm256_set1_epi8(1), __m256i(codes));
    const __m256i too_large = _mm256_cmpgt_epi16(_mm256_abs_epi16(pair_sums), _mm256_set1_epi16(128));
    return _mm256_movemask_ps(Floats(Ints(too_large) != 0));
  }
};

struct NibbleDot {
  using Code = int8_t;
  using Sum = int16_t;

  MORAINE_INLINE static Ints add(Ints sums, const Ints (&weights)[2], const Ints (&codes)[2]) {
    const __m256i first = _mm256_maddubs_epi16(__m256i(weights[0]), __m256i(codes[0]));
    const __m256i second = _mm256_maddubs_epi16(__m256i(weights[1]), __m256i(codes[1]));
    sums = Ints(_mm256_add_epi16(__m256i(sums), _mm256_add_epi16(first, second)));
    asm volatile("" : "+x"(sums));  // only the order is pinned, so that adding to zero is still folded away
    return sums;
  }
  MORAINE_INLINE static Ints scale(Ints sums, Ints scales) {
    return Ints(_mm256_madd_epi16(__m256i(sums), __m256i(scales)));
  }
  MORAINE_INLINE static Ints widen(Ints sums) { return scale(sums, Ints(_mm256_set1_epi16(1))); }
};

// Whole bytes would saturate, so their signs move to the codes, which are never -128.
template <int kBits>
struct BlockDot {
  static constexpr bool kSignedWeights = kBits == 8;
  static constexpr int kNarrowPlanes = kBits == 8 ? 0 : 128 >> kBits;

  MORAINE_INLINE static Ints add(Ints sums, Ints weights, Ints codes) {
    if constexpr (kSignedWeights) {
      const Ints signed_codes[] = {Ints(_mm256_sign_epi8(__m256i(codes), __m256i(weights)))};
      return ByteDot::add(sums, {Ints(_mm256_abs_epi8(__m256i(weights)))}, signed_codes);
    }
    sums = Ints(_mm256_add_epi16(__m256i(sums), _mm256_maddubs_epi16(__m256i(weights), __m256i(codes))));
    asm volatile("" : "+x"(sums));
    return sums;
  }
  MORAINE_INLINE static Ints widen(Ints sums) { return NibbleDot::widen(sums); }
};

}  // namespace moraine::cpu::avx2

#include "device/cpu/kernels/table-inl.h"

MORAINE_END_TARGET

#endif
