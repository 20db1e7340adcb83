#pragma once

#include <memory>

#include "device/device.h"
#include "platform/platform.h"

// Both throw an Error, with the way out, if the build, CANN or an NPU is missing.
namespace moraine::ascend {

Platform detect_soc();
std::unique_ptr<Device> open_npu(const DeviceSettings& settings);

}  // namespace moraine::ascend
