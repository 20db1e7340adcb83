#include <dlfcn.h>
#include <sys/mman.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/numbers.h"
#include "device/cuda/emulation/machine.h"
#include "device/cuda/library.h"

extern "C" void __asan_poison_memory_region(const volatile void* start, size_t bytes);
extern "C" void __asan_unpoison_memory_region(const volatile void* start, size_t bytes);

using Work = std::function<bool()>;

struct CUgraph_st {
  std::vector<Work> nodes;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  int device;
  std::deque<Work> pending;
  std::optional<CUgraph_st> capture;
};

namespace moraine::emulation {
namespace {

constexpr size_t kSharedBytesUnasked = 48 << 10;
constexpr size_t kMostSharedBytes = 99 << 10;  // the least of any GPU since sm_80

// Allocations by their start.
struct Extents : std::map<const std::byte*, size_t> {
  bool hold(const void* data, size_t bytes) const {
    const auto* start = static_cast<const std::byte*>(data);
    const auto after = upper_bound(start);
    return after != begin() && start + bytes <= std::prev(after)->first + std::prev(after)->second;
  }
};

struct Gpu {
  static constexpr size_t kAddressBytes = size_t{4} << 30;
  static constexpr size_t kFenceBytes = 4096;

  void open_to_host(bool is_open) const {
    mprotect(memory, end, is_open ? PROT_READ | PROT_WRITE : PROT_NONE);
  }

  // Returns whether it got to the end.
  bool run(CUstream_st& stream) {
    if (stream.pending.empty()) return true;
    open_to_host(true);
    while (!stream.pending.empty() && stream.pending.front()()) stream.pending.pop_front();
    open_to_host(false);
    return stream.pending.empty();
  }

  std::recursive_mutex mutex;
  std::byte* memory = static_cast<std::byte*>(
      mmap(nullptr, kAddressBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  size_t end = 0;  // no address is used twice while anything is allocated
  int64_t used_bytes = 0;
  Extents allocations;
  std::vector<cudaStream_t> streams;
  std::map<const void*, size_t> shared_limits;  // by kernel
};

std::array<Gpu, 8> gpus;
std::mutex pinned_mutex;
Extents pinned;
thread_local int current_device = 0;
thread_local bool captures = false;

Gpu& gpu_of(cudaStream_t stream) {
  require(stream != nullptr, "work goes on a stream of our own");
  require(stream->device == current_device, "a stream belongs to the thread's current GPU");
  return gpus[stream->device];
}

bool is_pinned(const void* data, size_t bytes) {
  const std::scoped_lock lock(pinned_mutex);
  return pinned.hold(data, bytes);
}

// Freeing waits for the GPU, as far as that can get.
void settle(Gpu& gpu) {
  require(!captures, "nothing is freed during a capture");
  const std::scoped_lock lock(gpu.mutex);
  const int before = std::exchange(current_device, static_cast<int>(&gpu - gpus.data()));
  for (cudaStream_t stream : gpu.streams) {
    if (!gpu.run(*stream)) stream->pending.clear();
  }
  current_device = before;
}

}  // namespace

void breach(std::string_view rule) {
  fmt::print(stderr, "CUDA's rule is broken: {}\n", rule);
  std::abort();
}

void enqueue(cudaStream_t stream, Work work) {
  const std::scoped_lock lock(gpu_of(stream).mutex);
  stream->capture ? stream->capture->nodes.push_back(std::move(work))
                  : stream->pending.push_back(std::move(work));
}

bool is_capturing() { return captures; }

void require_on_gpu(const void* data, size_t bytes) {
  const std::scoped_lock lock(gpus[current_device].mutex);
  require(gpus[current_device].allocations.hold(data, bytes),
          "a buffer lies within an allocation on the GPU");
}

cudaError_t allow_shared_bytes(const void* kernel, int bytes) {
  require(static_cast<size_t>(bytes) <= kMostSharedBytes, "a block has only so much shared memory");
  const std::scoped_lock lock(gpus[current_device].mutex);
  gpus[current_device].shared_limits[kernel] = bytes;
  return cudaSuccess;
}

cudaError_t launch_kernel(const cudaLaunchConfig_t& config, const void* kernel,
                          std::function<void()> thread) {
  const auto [x, y, z] = config.gridDim;
  require(x > 0 && y > 0 && z > 0 && x <= INT32_MAX && y <= 65535 && z <= 65535,
          "a grid has a size within limits");
  require(config.blockDim.x % 32 == 0 && config.blockDim.x - 1 < 1024 &&
              config.blockDim.y * config.blockDim.z == 1,
          "a block is 1 to 32 whole warps");
  Gpu& gpu = gpu_of(config.stream);
  const std::scoped_lock lock(gpu.mutex);
  require(config.dynamicSmemBytes <= gpu.shared_limits.try_emplace(kernel, kSharedBytesUnasked).first->second,
          "more than 48 KiB of shared memory must be asked for");
  ++counts.kernel_launches;
  enqueue(config.stream, [config, thread = std::move(thread)] {
    run_grid(config, thread);
    return true;
  });
  return cudaSuccess;
}

}  // namespace moraine::emulation

// The emulated libraries are in the program itself.
void* moraine::cuda::find_function(const std::string& library, const char* name) {
  if (library == emulation::machine.missing_library) throw Error("--device cuda needs {}", library);
  void* const function = dlsym(RTLD_DEFAULT, name);
  emulation::require(function != nullptr, "a function is one that the emulation has");
  return function;
}

using namespace moraine::emulation;

const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorNoDevice ? "no CUDA-capable device is detected" : "unspecified launch failure";
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = machine.driver_version;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = machine.num_gpus;
  if (machine.driver_version < CUDART_VERSION) return cudaErrorInsufficientDriver;
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

// Few multiprocessors, so that small tests both split attention and leave it whole.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {"an emulated GPU", machine.compute_capability, 0, 4, kMostSharedBytes};
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  require(device < machine.num_gpus, "a GPU exists");
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = machine.memory_bytes;
  *free = machine.memory_bytes - gpus[current_device].used_bytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** data, size_t bytes) {
  require(!captures, "nothing is allocated during a capture");
  Gpu& gpu = gpus[current_device];
  const std::scoped_lock lock(gpu.mutex);
  if (gpu.used_bytes + static_cast<int64_t>(bytes) > machine.memory_bytes) return cudaErrorMemoryAllocation;
  if (gpu.allocations.empty()) gpu.end = 0;
  const size_t fenced_bytes = moraine::round_up(bytes, Gpu::kFenceBytes) + 2 * Gpu::kFenceBytes;
  std::byte* const fenced = gpu.memory + std::exchange(gpu.end, gpu.end + fenced_bytes);
  std::byte* const start = fenced + Gpu::kFenceBytes;
  require(gpu.end <= Gpu::kAddressBytes, "the emulation has addresses left");
  __asan_poison_memory_region(fenced, fenced_bytes);
  __asan_unpoison_memory_region(start, bytes);
  mprotect(start, bytes, PROT_READ | PROT_WRITE);
  std::memset(start, 0xff, bytes);
  mprotect(start, bytes, PROT_NONE);
  gpu.allocations[start] = bytes;
  gpu.used_bytes += static_cast<int64_t>(bytes);
  ++counts.allocations;
  *data = start;
  return cudaSuccess;
}

cudaError_t cudaFree(void* data) {
  for (Gpu& gpu : gpus) {
    if (data < gpu.memory || data >= gpu.memory + Gpu::kAddressBytes) continue;
    const std::scoped_lock lock(gpu.mutex);
    settle(gpu);
    const size_t bytes = gpu.allocations.at(static_cast<std::byte*>(data));
    gpu.allocations.erase(static_cast<std::byte*>(data));
    gpu.used_bytes -= static_cast<int64_t>(bytes);
    __asan_poison_memory_region(data, moraine::round_up(bytes, 8));
    return cudaSuccess;
  }
  breach("what is freed was allocated");
}

cudaError_t cudaMallocHost(void** data, size_t bytes) {
  require(!captures, "nothing is allocated during a capture");
  auto* const start = new std::byte[bytes];
  *data = std::memset(start, 0xff, bytes);
  ++counts.allocations;
  const std::scoped_lock lock(pinned_mutex);
  pinned[start] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* data) {
  settle(gpus[current_device]);
  const std::scoped_lock lock(pinned_mutex);
  pinned.erase(static_cast<std::byte*>(data));
  delete[] static_cast<std::byte*>(data);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const bool is_upload = kind == cudaMemcpyHostToDevice;
  require_on_gpu(is_upload ? to : from, bytes);
  require(!captures || is_pinned(is_upload ? from : to, bytes), "a captured copy has pinned memory");
  if (!is_upload) counts.bytes_to_host += static_cast<int64_t>(bytes);
  enqueue(stream, [=] { return std::memcpy(to, from, bytes) != nullptr; });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream) {
  require_on_gpu(to, bytes);
  enqueue(stream, [=] { return std::memset(to, byte, bytes) != nullptr; });
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const std::scoped_lock lock(gpus[current_device].mutex);
  *stream = gpus[current_device].streams.emplace_back(new CUstream_st{current_device});
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const std::scoped_lock lock(gpus[stream->device].mutex);
  std::erase(gpus[stream->device].streams, stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  Gpu& gpu = gpu_of(stream);
  const std::scoped_lock lock(gpu.mutex);
  require(!stream->capture, "nothing waits for a stream during its capture");
  if (observer && !stream->pending.empty()) observer("wait");
  if (has_crashed) return cudaErrorLaunchFailure;
  return gpu.run(*stream) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  cudaError_t status = cudaSuccess;
  while ((status = cudaStreamQuery(stream)) == cudaErrorNotReady) std::this_thread::yield();
  return status;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  const std::scoped_lock lock(gpu_of(stream).mutex);
  require(!std::exchange(captures, true), "captures do not nest");
  stream->capture.emplace();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  require(std::exchange(captures, false), "a capture ends on the thread where it began");
  *graph = new CUgraph_st(*std::exchange(stream->capture, std::nullopt));
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph, unsigned long long /*flags*/) {
  *instance = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
  require(!captures, "no graph is launched during a capture");
  for (const Work& node : instance->nodes) enqueue(stream, node);
  ++counts.graph_launches;
  if (observer) observer("launch");
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  delete instance;
  return cudaSuccess;
}
