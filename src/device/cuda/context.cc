#include "device/cuda/context.h"

#include "base/error.h"
#include "comm/communicator.h"

namespace moraine::cuda {
namespace {

constexpr int kLeastComputeCapability = 8;

// On an H100 that makes the 32 MiB which cuBLASLt's manual asks for there.
constexpr int64_t kWorkspacePerMultiprocessor = 256 << 10;

void require_gpu(int index) {
  int version = 0;
  check(cudaDriverGetVersion(&version), "looking for the driver");
  if (version == 0) throw Error("--device cuda finds no NVIDIA driver; install one, or use --device cpu");
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    throw Error(
        "the NVIDIA driver is for CUDA {}.{}, and this build needs {}; update it, or use --device cpu",
        version / 1000, version % 1000 / 10, CUDART_VERSION / 1000);
  }
  if (status != cudaSuccess) {
    throw Error(
        "--device cuda finds no GPU: {}; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu",
        cudaGetErrorString(status));
  }
  if (index >= count) {
    throw Error("every rank needs a GPU of its own, and this machine shows {}; use fewer ranks on it", count);
  }
}

}  // namespace

void check(cudaError_t status, const char* what) {
  if (status != cudaSuccess) throw Error("CUDA failed in {}: {}", what, cudaGetErrorString(status));
}

Context::Context(int index) : index_(index) {
  require_gpu(index);
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "asking about the GPU");
  name_ = properties.name;
  if (properties.major < kLeastComputeCapability) {
    throw Error("{} has compute capability {}.{}, and the kernels need {}.0; use --device cpu", name_,
                properties.major, properties.minor, kLeastComputeCapability);
  }
  enter();
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
  stream_.reset(stream, cudaStreamDestroy);
  workspace_ = Memory::on_gpu(properties.multiProcessorCount * kWorkspacePerMultiprocessor, "a workspace");
  queue_ = {stream, properties.multiProcessorCount, static_cast<int>(properties.sharedMemPerBlockOptin),
            workspace_.data(), workspace_.bytes()};
}

void Context::enter() const { check(cudaSetDevice(index_), "opening the GPU"); }

void Context::copy(void* to, const void* from, int64_t bytes, cudaMemcpyKind kind) const {
  if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, kind, queue_.stream), "a copy");
}

void Context::fill(void* to, int byte, int64_t bytes) const {
  if (bytes > 0) check(cudaMemsetAsync(to, byte, bytes, queue_.stream), "clearing memory");
}

void Context::upload(void* to, std::span<const std::byte> bytes) const {
  if (bytes.empty()) return;
  enter();
  copy(to, bytes.data(), std::ssize(bytes), cudaMemcpyHostToDevice);
  wait();
}

void Context::require_alive(cudaError_t status) const {
  if (status != cudaSuccess) throw RankFailure("GPU {} failed: {}", index_, cudaGetErrorString(status));
}

void Context::wait() const { require_alive(cudaStreamSynchronize(queue_.stream)); }

bool Context::is_idle() const {
  const cudaError_t status = cudaStreamQuery(queue_.stream);
  if (status != cudaErrorNotReady) require_alive(status);
  return status == cudaSuccess;
}

// The thread-local mode leaves NCCL's own threads free to make the calls that a capture forbids.
Context::CapturedGraph Context::capture(const std::function<void()>& launch) const {
  check(cudaStreamBeginCapture(queue_.stream, cudaStreamCaptureModeThreadLocal), "starting a capture");
  std::exception_ptr failure;
  try {
    launch();
  } catch (...) {
    failure = std::current_exception();
  }
  cudaGraph_t graph = nullptr;
  const cudaError_t status = cudaStreamEndCapture(queue_.stream, &graph);
  const std::unique_ptr<std::remove_pointer_t<cudaGraph_t>, decltype(&cudaGraphDestroy)> owner(
      graph, cudaGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  check(status, "a capture");
  cudaGraphExec_t instance = nullptr;
  const cudaError_t made = cudaGraphInstantiate(&instance, graph, 0);
  if (made == cudaErrorMemoryAllocation) {
    throw Error(
        "the GPU has no memory left for graphs; lower --gpu-memory-utilization, or use --enforce-eager");
  }
  check(made, "making a graph");
  return {instance, cudaGraphExecDestroy};
}

void Context::replay(const CapturedGraph& graph) const {
  check(cudaGraphLaunch(graph.get(), queue_.stream), "launching a graph");
}

}  // namespace moraine::cuda
