#ifdef __x86_64__

#include "device/cpu/isa/prelude.h"

MORAINE_BEGIN_TARGET("avx2,fma,f16c,avxvnni")
#define MORAINE_ISA avx_vnni

#include "device/cpu/isa/avx-inl.h"

namespace moraine::cpu::avx_vnni {

constexpr std::string_view kName = "avx-vnni";

// Without {vex} the assembler picks the forms that need AVX-512.
MORAINE_INLINE Ints add_pair_products(Ints sums, Ints a, Ints b) {
  asm volatile("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
  return sums;
}

MORAINE_INLINE Ints add_byte_products(Ints sums, Ints weights, Ints codes) {
  asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(weights), "x"(codes));
  return sums;
}

constexpr bool kSignedByteProducts = false;

}  // namespace moraine::cpu::avx_vnni

#include "device/cpu/isa/dot_product-inl.h"
#include "device/cpu/kernels/table-inl.h"

MORAINE_END_TARGET

#endif
