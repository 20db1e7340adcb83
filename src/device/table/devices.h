#pragma once

#include <span>
#include <string_view>

#include "device/device.h"
#include "device/sampling_kernels.h"

namespace moraine {

std::span<const DeviceType* const> device_types();

// That which computes in the host's memory, and so may run experts for another.
const DeviceType& host_device();

// Throws an Error that lists the choices.
const DeviceType& find_device(std::string_view name);

// Throws an Error for an instruction set that this CPU lacks.
const SamplingKernels& sampling_kernels(std::string_view instruction_set);

}  // namespace moraine
