#include "base/error.h"
#include "device/cuda/gpu.h"

// The whole layer, in a build without CUDA.
namespace moraine::cuda {

std::unique_ptr<Gpu> open_gpu(const GpuSettings& /*settings*/, ThreadPool& /*pool*/) {
  throw Error("this build has no CUDA; build it with `make CUDA=1`, which needs nvcc, or use --device cpu");
}

}  // namespace moraine::cuda
