#pragma once

#include "device/cpu/kernels.h"

namespace moraine::cpu {

// Whether small products of every element come out as their scalar definition says. It guards
// kernels that meet their hardware only on a user's machine.
bool multiplies_correctly(const Kernels& kernels);

}  // namespace moraine::cpu
