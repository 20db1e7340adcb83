// The one file that nvcc compiles. The tests compile the same kernels for the host, over another ptx.cuh.
#include "device/cuda/kernels/ptx.cuh"
// After it:
#include "device/cuda/kernels/all.cuh"
