#include "device/cpu/kernels.h"

#include <sys/auxv.h>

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
}
namespace neon_dotprod {
extern const Kernels kernels;
}

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> supported;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c")) {
    if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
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
