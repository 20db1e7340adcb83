#ifdef __x86_64__

#include "device/cpu/isa/prelude.h"

MORAINE_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")
#define MORAINE_ISA avx512

// g++ 12 warns of the "undefined" vectors inside its own intrinsics.
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

namespace moraine::cpu::avx512 {

constexpr std::string_view kName = "avx512-vnni";
using namespace shape_512;
using Floats = VectorOf<float, kLanes>;
using Ints = VectorOf<int32_t, kLanes>;

MORAINE_INLINE Floats load(const float* from) { return _mm512_loadu_ps(from); }
MORAINE_INLINE Floats load(const Float16* from) { return _mm512_cvtph_ps(_mm256_loadu_epi16(from)); }

MORAINE_INLINE Floats load(const BFloat16* from) {
  return Floats(_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_epi16(from)), 16));
}

MORAINE_INLINE Floats load(const int8_t* from) {
  return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_epi8(from)));
}

MORAINE_INLINE Floats load(const Float8* from) {
  const __m256i shifted = _mm256_slli_epi16(_mm256_cvtepi8_epi16(_mm_loadu_epi8(from)), 7);
  return _mm512_cvtph_ps(_mm256_andnot_si256(_mm256_set1_epi16(0x4000), shifted)) * 256.0F;
}

MORAINE_INLINE void store(Float16* to, Floats x) {
  _mm256_storeu_epi16(to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

MORAINE_INLINE void store_codes(int8_t* to, Ints x) { _mm_storeu_epi8(to, _mm512_cvtepi32_epi8(__m512i(x))); }

MORAINE_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
MORAINE_INLINE Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
MORAINE_INLINE Floats min(Floats a, Floats b) { return _mm512_min_ps(a, b); }

MORAINE_INLINE Floats add_product(Floats sums, Floats a, Floats b) {
  sums = multiply_add(a, b, sums);
  asm volatile("" : "+v"(sums));  // keeps the sums in the order written, and so in their registers
  return sums;
}

MORAINE_INLINE Ints broadcast_word(const void* from) { return *static_cast<const int32_t*>(from) + Ints{}; }

MORAINE_INLINE Ints load_pairs(const int8_t* from) {
  return Ints(_mm512_cvtepi8_epi16(_mm256_loadu_epi8(from)));
}

MORAINE_INLINE Ints add_pair_products(Ints sums, Ints a, Ints b) {
  sums = Ints(_mm512_dpwssd_epi32(__m512i(sums), __m512i(a), __m512i(b)));
  asm volatile("" : "+v"(sums));
  return sums;
}

MORAINE_INLINE Ints add_byte_products(Ints sums, Ints weights, Ints codes) {
  sums = Ints(_mm512_dpbusd_epi32(__m512i(sums), __m512i(weights), __m512i(codes)));
  asm volatile("" : "+v"(sums));
  return sums;
}

MORAINE_INLINE Ints look_up_bytes(Ints table, Ints indices) {
  return Ints(_mm512_shuffle_epi8(__m512i(table), __m512i(indices)));
}

constexpr bool kSignedByteProducts = false;

// In assembly, as the intrinsics of g++ 12 do not tell it which memory they read.
struct Tiles {
  static constexpr std::string_view kName = "amx-int8";

  static void configure() {
    struct alignas(kLineBytes) Config {
      uint8_t palette = 1;
      uint8_t reserved[15] = {};
      uint16_t bytes_per_row[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    };
    static constexpr Config kConfig;
    asm volatile("ldtilecfg %0" : : "m"(kConfig));
  }
  static void release() { asm volatile("tilerelease"); }

  template <int kTile>
  static void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
  }
  template <int kTile>
  static void load(const void* from, int64_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
  }
  template <int kTile>
  static void store(void* to, int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "i"(kTile) : "memory");
  }
  template <int kSums, int kSigned, int kUnsigned>
  static void add_products() {
    asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kSigned), "i"(kUnsigned));
  }
};

}  // namespace moraine::cpu::avx512

#include "device/cpu/isa/dot_product-inl.h"
#include "device/cpu/kernels/amx_product-inl.h"

MORAINE_END_TARGET

#endif
