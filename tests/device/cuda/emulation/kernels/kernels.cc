// The kernels' own source, for the host.
#include "device/cuda/emulation/intrinsics.h"
// After it:
#include "device/cuda/kernels/all.cuh"
