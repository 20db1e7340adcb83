#pragma once

// What the instruction sets of 256 bits share: all but their integer products.
namespace moraine::cpu::MORAINE_ISA {

using namespace shape_256;
using Floats = VectorOf<float, kLanes>;
using Ints = VectorOf<int32_t, kLanes>;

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

MORAINE_INLINE void store_codes(int8_t* to, Ints x) {
  const __m128i words =
      _mm_packs_epi32(_mm256_castsi256_si128(__m256i(x)), _mm256_extracti128_si256(__m256i(x), 1));
  _mm_storel_epi64(reinterpret_cast<__m128i*>(to), _mm_packs_epi16(words, words));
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

MORAINE_INLINE Ints load_pairs(const int8_t* from) { return Ints(_mm256_cvtepi8_epi16(load_128(from))); }

MORAINE_INLINE Ints look_up_bytes(Ints table, Ints indices) {
  return Ints(_mm256_shuffle_epi8(__m256i(table), __m256i(indices)));
}

// The float form of the instruction needs no vector port.
MORAINE_INLINE Ints broadcast_word(const void* from) {
  return Ints(_mm256_broadcast_ss(static_cast<const float*>(from)));
}

}  // namespace moraine::cpu::MORAINE_ISA
