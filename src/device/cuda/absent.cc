#include "base/error.h"
#include "device/cuda/gpu.h"

// All but type.cc, in a build without CUDA.
namespace moraine::cuda {

std::unique_ptr<Device> open_gpu(const DeviceSettings& /*settings*/) {
  throw Error("this build has no CUDA; build it with `make CUDA=1`, which needs nvcc, or use --device cpu");
}

}  // namespace moraine::cuda
