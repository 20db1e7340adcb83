#include "device/table/devices.h"

#include <array>

#include "base/error.h"
#include "device/cpu/kernels.h"

// The table of devices: the folders beside this one. The first is the default.
#define MORAINE_FOR_EACH_DEVICE(DO) \
  DO(cpu)                           \
  DO(cuda)                          \
  DO(ascend)

namespace moraine {

#define MORAINE_DECLARE(folder) \
  namespace folder {            \
  extern const DeviceType type; \
  }
MORAINE_FOR_EACH_DEVICE(MORAINE_DECLARE)

std::span<const DeviceType* const> device_types() {
#define MORAINE_ADDRESS(folder) &folder::type,
  static constexpr std::array kTypes = {MORAINE_FOR_EACH_DEVICE(MORAINE_ADDRESS)};
  return kTypes;
}

const DeviceType& host_device() { return cpu::type; }

const DeviceType& find_device(std::string_view name) {
  std::string choices;
  for (const DeviceType* type : device_types()) {
    if (type->name == name) return *type;
    choices += fmt::format("{}--device {}", choices.empty() ? "" : " or ", type->name);
  }
  throw Error("--device {} is not supported; use {}", name, choices);
}

const SamplingKernels& sampling_kernels(std::string_view instruction_set) {
  return cpu::kernels_named(instruction_set).sampling;
}

}  // namespace moraine
