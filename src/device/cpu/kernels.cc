#include "device/cpu/kernels.h"

#include <sys/auxv.h>

#ifdef __x86_64__
#include <asm/prctl.h>
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <string>

#include "base/error.h"
#include "base/log.h"
#include "device/cpu/self_check.h"

namespace moraine::cpu {

namespace portable {
extern const Kernels kernels;
}
namespace avx2 {
extern const Kernels kernels;
}
namespace avx_vnni {
extern const Kernels kernels;
}
namespace avx512 {
extern const Kernels kernels;
extern const Kernels amx_kernels;
}  // namespace avx512
namespace neon_dotprod {
extern const Kernels kernels;
}

#ifdef __x86_64__
namespace {

// Linux saves the tiles only for a process that has asked.
bool enable_amx() {
  constexpr unsigned kTilesAndInt8 = 3U << 24;
  constexpr int kTileData = 18;
  unsigned other = 0;
  unsigned features = 0;
  return __get_cpuid_count(7, 0, &other, &other, &other, &features) != 0 &&
         (features & kTilesAndInt8) == kTilesAndInt8 &&
         syscall(SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, kTileData) == 0;
}

}  // namespace
#endif

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> supported;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c")) {
    if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
      if (enable_amx()) supported.push_back(&avx512::amx_kernels);
      supported.push_back(&avx512::kernels);
    }
    if (__builtin_cpu_supports("avxvnni")) supported.push_back(&avx_vnni::kernels);
    supported.push_back(&avx2::kernels);
  }
#endif
#ifdef __aarch64__
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) supported.push_back(&neon_dotprod::kernels);
#endif
  supported.push_back(&portable::kernels);
  return supported;
}

const Kernels& kernels_named(std::string_view name) {
  std::string choices = "auto";
  for (const Kernels* kernels : supported_kernels()) {
    if (name == "auto" || name == kernels->name) {
      if (multiplies_correctly(*kernels)) return *kernels;
      log_warning("the {} kernels give wrong results on this CPU, and are not used", kernels->name);
      continue;
    }
    choices += fmt::format(", {}", kernels->name);
  }
  throw Error("--instruction-set {} cannot run on this CPU; choose from {}", name, choices);
}

}  // namespace moraine::cpu
