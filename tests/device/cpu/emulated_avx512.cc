#include "device/cpu/isa/prelude.h"

#define MORAINE_ISA emulated_avx512

namespace moraine::cpu::emulated_avx512 {

constexpr std::string_view kName = "emulated-avx512";
using namespace shape_512;

}  // namespace moraine::cpu::emulated_avx512

#include "device/cpu/emulated_vnni-inl.h"
