#include "device/cpu/isa/prelude.h"

#define MORAINE_ISA emulated_avx_vnni

namespace moraine::cpu::emulated_avx_vnni {

constexpr std::string_view kName = "emulated-avx-vnni";
using namespace shape_256;

}  // namespace moraine::cpu::emulated_avx_vnni

#include "device/cpu/emulated_vnni-inl.h"
