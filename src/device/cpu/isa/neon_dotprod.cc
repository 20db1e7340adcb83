#ifdef __aarch64__

#include "device/cpu/isa/prelude.h"

MORAINE_BEGIN_TARGET("arch=armv8.2-a+dotprod")
#define MORAINE_ISA neon_dotprod

namespace moraine::cpu::neon_dotprod {

constexpr std::string_view kName = "neon-dotprod";
constexpr int kLanes = 4;
using Floats = VectorOf<float, kLanes>;
using Ints = VectorOf<int32_t, kLanes>;

// Of 32 registers, the rest hold a panel's weights and an input.
constexpr int kFloatTileRows = 6;
constexpr int kFloatAccumulators = 24;
constexpr int kIntegerTileRows = 4;
constexpr int kIntegerAccumulators = 16;
constexpr int kBytesAhead = 256;

MORAINE_INLINE int16x4_t load_bytes(const void* from) {
  uint32_t word = 0;
  std::memcpy(&word, from, sizeof word);
  return vget_low_s16(vmovl_s8(vcreate_s8(word)));
}

MORAINE_INLINE Floats load(const float* from) { return vld1q_f32(from); }
MORAINE_INLINE Floats load(const Float16* from) { return vcvt_f32_f16(float16x4_t(vld1_u16(&from->bits))); }
MORAINE_INLINE Floats load(const BFloat16* from) { return Floats(vshll_n_u16(vld1_u16(&from->bits), 16)); }
MORAINE_INLINE Floats load(const int8_t* from) { return vcvtq_f32_s32(vmovl_s16(load_bytes(from))); }

MORAINE_INLINE Floats load(const Float8* from) {
  return vcvt_f32_f16(float16x4_t(vbic_s16(vshl_n_s16(load_bytes(from), 7), vdup_n_s16(0x4000)))) * 256.0F;
}

MORAINE_INLINE void store(Float16* to, Floats x) { vst1_u16(&to->bits, uint16x4_t(vcvt_f16_f32(x))); }

MORAINE_INLINE void store_codes(int8_t* to, Ints x) {
  const int8x8_t bytes = vmovn_s16(vcombine_s16(vmovn_s32(x), vdup_n_s16(0)));
  std::memcpy(to, &bytes, kLanes);
}

MORAINE_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

// Arm's own instructions give NaN, or the number, where the kernels count on b.
MORAINE_INLINE Floats max(Floats a, Floats b) { return a > b ? a : b; }
MORAINE_INLINE Floats min(Floats a, Floats b) { return a < b ? a : b; }

MORAINE_INLINE Floats add_product(Floats sums, Floats a, Floats b) { return vfmaq_f32(sums, a, b); }

MORAINE_INLINE Ints broadcast_word(const void* from) {
  return vld1q_dup_s32(static_cast<const int32_t*>(from));
}

MORAINE_INLINE Ints load_pairs(const int8_t* from) { return Ints(vmovl_s8(vld1_s8(from))); }

MORAINE_INLINE Ints add_pair_products(Ints sums, Ints a, Ints b) {
  const auto first = int16x8_t(a);
  const auto second = int16x8_t(b);
  return sums +
         vpaddq_s32(vmull_s16(vget_low_s16(first), vget_low_s16(second)), vmull_high_s16(first, second));
}

// Unsigned times signed needs i8mm, which far fewer CPUs have.
MORAINE_INLINE Ints add_byte_products(Ints sums, Ints weights, Ints codes) {
  return vdotq_s32(sums, int8x16_t(weights), int8x16_t(codes));
}

MORAINE_INLINE Ints look_up_bytes(Ints table, Ints indices) {
  return Ints(vqtbl1q_u8(uint8x16_t(table), uint8x16_t(indices)));
}

constexpr bool kSignedByteProducts = true;

}  // namespace moraine::cpu::neon_dotprod

#include "device/cpu/isa/dot_product-inl.h"
#include "device/cpu/kernels/table-inl.h"

MORAINE_END_TARGET

#endif
