#pragma once

#include "device/device.h"

namespace moraine::cuda {

// The machine's n-th rank takes its n-th GPU. A row's bits may depend on the size of its step, and so on the
// plan.
std::unique_ptr<Device> open_gpu(const DeviceSettings& settings);

}  // namespace moraine::cuda
