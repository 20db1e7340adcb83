#include "device/cpu/isa/prelude.h"

#define MORAINE_ISA emulated_avx512

namespace moraine::cpu::emulated_avx512 {

constexpr std::string_view kName = "emulated-avx512";
using namespace shape_512;

// AMX's instructions, as Intel's manual defines them. Without a configuration they fault.
struct Tiles {
  static constexpr std::string_view kName = "emulated-amx";
  static constexpr int kRows = 16;
  using Registers = std::array<std::array<std::array<int32_t, kRows>, kRows>, 8>;
  static inline thread_local std::optional<Registers> registers;

  static void configure() { registers = Registers{}; }
  static void release() { registers.reset(); }

  template <int kTile>
  static void zero() {
    std::get<kTile>(registers.value()) = {};
  }
  template <int kTile>
  static void load(const void* from, int64_t stride) {
    for (int row = 0; row < kRows; ++row) {
      std::memcpy(&std::get<kTile>(registers.value())[row],
                  static_cast<const std::byte*>(from) + row * stride, kLineBytes);
    }
  }
  template <int kTile>
  static void store(void* to, int64_t stride) {
    for (int row = 0; row < kRows; ++row) {
      std::memcpy(static_cast<std::byte*>(to) + row * stride, &std::get<kTile>(registers.value())[row],
                  kLineBytes);
    }
  }

  // tdpbsud
  template <int kSums, int kSigned, int kUnsigned>
  static void add_products() {
    static_assert(kSums != kSigned && kSums != kUnsigned && kSigned != kUnsigned);
    Registers& tiles = registers.value();
    for (int m = 0; m < kRows; ++m) {
      const auto* left = reinterpret_cast<const int8_t*>(&tiles[kSigned][m]);
      for (int k = 0; k < kRows; ++k) {
        const auto* right = reinterpret_cast<const uint8_t*>(&tiles[kUnsigned][k]);
        for (int byte = 0; byte < kLineBytes; ++byte) {
          tiles[kSums][m][byte / 4] += left[4 * k + byte % 4] * right[byte];
        }
      }
    }
  }
};

}  // namespace moraine::cpu::emulated_avx512

#include "device/cpu/emulated_vnni-inl.h"
#include "device/cpu/kernels/amx_product-inl.h"
