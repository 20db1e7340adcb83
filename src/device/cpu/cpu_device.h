#pragma once

#include "device/cpu/kernels.h"
#include "device/device.h"

namespace moraine::cpu {

// With these kernels, whatever the settings name.
std::unique_ptr<Device> open_device(const DeviceSettings& settings, const Kernels& kernels);

}  // namespace moraine::cpu
