#include <dlfcn.h>
#include <sys/mman.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <ranges>
#include <thread>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/numbers.h"
#include "device/cuda/emulation/lanes.h"
#include "device/cuda/emulation/machine.h"
#include "device/cuda/library.h"

extern "C" void __asan_poison_memory_region(const volatile void* start, size_t bytes);
extern "C" void __asan_unpoison_memory_region(const volatile void* start, size_t bytes);

using Work = std::function<bool()>;

using moraine::emulation::Lane;
using moraine::emulation::Mark;

// The first lane is that of the stream where the capture began.
struct CUgraph_st {
  std::shared_ptr<std::deque<Lane>> lanes = std::make_shared<std::deque<Lane>>();
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  Lane& current() const { return captured != nullptr ? *captured : *lane; }

  int device;
  Lane* lane;
  Lane* captured = nullptr;
};

struct CUevent_st {
  Mark mark;
  std::shared_ptr<std::deque<Lane>> capture;  // that it was recorded in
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

  // Returns whether it got there.
  bool run_to(Mark mark) {
    if (mark.lane->num_done >= mark.count) return true;
    std::vector<Lane*> forks = mark.lane->awaited_lanes();
    if (!forks.empty() && !machine.forks_run_early.value_or(coin() % 2 == 0)) forks.clear();
    open_to_host(true);
    const bool is_there = mark.lane->run_to(mark.count, forks);
    open_to_host(false);
    return is_there;
  }

  std::recursive_mutex mutex;
  std::byte* memory = static_cast<std::byte*>(
      mmap(nullptr, kAddressBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  size_t end = 0;  // no address is used twice while anything is allocated
  int64_t used_bytes = 0;
  Extents allocations;
  std::vector<cudaStream_t> streams;
  std::list<Lane> lanes;      // of all streams that there have been, as marks may outlive them
  std::deque<Lane> branches;  // of the graphs that are launched
  std::mt19937 coin;
  std::map<const void*, size_t> shared_limits;  // by kernel
};

std::array<Gpu, 8> gpus;
std::mutex pinned_mutex;
Extents pinned;
thread_local int current_device = 0;
thread_local std::optional<CUgraph_st> capture;
thread_local bool is_in_host_function = false;

void require_own_thread() { require(!is_in_host_function, "a host function does not call CUDA"); }

Gpu& gpu_of(cudaStream_t stream) {
  require_own_thread();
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
  require_own_thread();
  require(!capture, "nothing is freed during a capture");
  const std::scoped_lock lock(gpu.mutex);
  const int before = std::exchange(current_device, static_cast<int>(&gpu - gpus.data()));
  for (cudaStream_t stream : gpu.streams) {
    if (!gpu.run_to(stream->lane->end())) stream->lane->give_up();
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
  stream->current().pending.push_back({std::move(work)});
}

bool is_capturing() { return capture.has_value(); }

void require_on_gpu(const void* data, size_t bytes) {
  require_own_thread();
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
    ++counts.kernels_done;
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
  require_own_thread();
  require(!capture, "nothing is allocated during a capture");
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
  require_own_thread();
  require(!capture, "nothing is allocated during a capture");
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
  require(!capture || is_pinned(is_upload ? from : to, bytes), "a captured copy has pinned memory");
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
  Gpu& gpu = gpus[current_device];
  const std::scoped_lock lock(gpu.mutex);
  *stream = gpu.streams.emplace_back(new CUstream_st{current_device, &gpu.lanes.emplace_back()});
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const std::scoped_lock lock(gpus[stream->device].mutex);
  std::erase(gpus[stream->device].streams, stream);
  stream->lane->give_up();
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  Gpu& gpu = gpu_of(stream);
  const std::scoped_lock lock(gpu.mutex);
  require(stream->captured == nullptr, "nothing waits for a stream during its capture");
  if (observer && !stream->lane->pending.empty()) observer("wait");
  if (has_crashed) return cudaErrorLaunchFailure;
  return gpu.run_to(stream->lane->end()) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  cudaError_t status = cudaSuccess;
  while ((status = cudaStreamQuery(stream)) == cudaErrorNotReady) std::this_thread::yield();
  return status;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const std::scoped_lock lock(gpu_of(stream).mutex);
  *event = {stream->current().end(), stream->captured != nullptr ? capture.value().lanes : nullptr};
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  require_own_thread();
  require(event->mark.lane != nullptr && !event->capture,
          "the host waits for an event from outside a capture");
  Gpu& gpu = gpus[current_device];
  const std::scoped_lock lock(gpu.mutex);
  if (observer && event->mark.lane->num_done < event->mark.count) observer("wait");
  if (has_crashed) return cudaErrorLaunchFailure;
  require(gpu.run_to(event->mark), "the work before an event needs no other rank");
  return cudaSuccess;
}

// A stream that waits for an event of a capture becomes a part of that.
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const std::scoped_lock lock(gpu_of(stream).mutex);
  require(event->mark.lane != nullptr, "an event is recorded before it is awaited");
  if (event->capture || stream->captured != nullptr) {
    require(capture && event->capture == capture->lanes, "no dependency crosses the bounds of a capture");
    if (stream->captured == nullptr) stream->captured = &capture->lanes->emplace_back();
  }
  stream->current().pending.push_back({.awaited = event->mark});
  return cudaSuccess;
}

// It runs on a thread that is not the caller's, and not at all once the GPU has failed.
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  enqueue(stream, [function, argument, &gpu = gpu_of(stream)] {
    if (has_crashed) return true;
    if (observer) observer("host");
    gpu.open_to_host(false);
    std::thread([=] {
      is_in_host_function = true;
      function(argument);
    }).join();
    gpu.open_to_host(true);
    return true;
  });
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  const std::scoped_lock lock(gpu_of(stream).mutex);
  require(!capture, "captures do not nest");
  capture = CUgraph_st();
  stream->captured = &capture->lanes->emplace_back();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  Gpu& gpu = gpu_of(stream);
  const std::scoped_lock lock(gpu.mutex);
  require(capture && stream->captured == &capture->lanes->front(),
          "a capture ends on the thread and the stream where it began");
  for (Lane& fork : *capture->lanes | std::views::drop(1)) {
    require(std::ranges::count(stream->captured->pending, fork.end(), &Lane::Node::awaited) > 0,
            "every fork is joined before its capture ends");
  }
  for (cudaStream_t any : gpu.streams) {
    const auto is_its = [any](const Lane& lane) { return any->captured == &lane; };
    if (std::ranges::any_of(*capture->lanes, is_its)) any->captured = nullptr;
  }
  *graph = new CUgraph_st(*std::exchange(capture, std::nullopt));
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph, unsigned long long /*flags*/) {
  *instance = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
  require(!capture, "no graph is launched during a capture");
  Gpu& gpu = gpu_of(stream);
  const std::scoped_lock lock(gpu.mutex);
  std::map<const Lane*, Mark> starts;  // where each of the graph's lanes goes
  gpu.branches.resize(std::max(gpu.branches.size(), instance->lanes->size() - 1));
  for (size_t index = 0; const Lane& lane : *instance->lanes) {
    starts[&lane] = (index == 0 ? *stream->lane : gpu.branches[index - 1]).end();
    ++index;
  }
  for (const Lane& lane : *instance->lanes) {
    for (auto [work, awaited] : lane.pending) {
      if (awaited.lane != nullptr) {
        awaited = {starts[awaited.lane].lane, starts[awaited.lane].count + awaited.count};
      }
      starts[&lane].lane->pending.push_back({std::move(work), awaited});
    }
  }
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
