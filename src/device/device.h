#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/thread_pool.h"
#include "checkpoint/recipes/recipe.h"
#include "comm/ranks.h"
#include "comm/traffic.h"
#include "device/host_expert_counts.h"
#include "device/options.h"
#include "device/step_view.h"
#include "device/weight_files.h"
#include "graph/passes.h"
#include "graph/step.h"
#include "platform/platform.h"

// All that the rest of the program knows of any device.
namespace moraine {

class HostExperts;
class MovableExperts;
struct ExpertHost;

// Floats on the host.
struct ResultRows {
  const float* data = nullptr;
  int64_t stride = 0;
  int width = 0;

  std::span<const float> operator[](int row) const {
    return {data + row * stride, static_cast<size_t>(width)};
  }
};

// A graph compiled for steps of up to some size. What it returns is valid until its program's next step.
class Plan {
 public:
  virtual ~Plan() = default;

  // May return while the step runs. The draws are from the result ports::kLogits.
  virtual void start(const Step& step, std::span<const Binding> inputs,
                     std::span<const DrawRequest> draws) = 0;

  // Waits for the step. Returns a token for each draw, or -1 where the logits are not finite; or no tokens,
  // on a device that leaves drawing to the host. Throws a RankFailure if the device is lost.
  virtual std::span<const Token> finish() = 0;

  // Where a result lies, so that the next step of any of the device's plans can take it as an input.
  virtual RowsView result(std::string_view name) const = 0;

  // Brings a result to the host. Only the `rows`, which ascend, are valid.
  virtual ResultRows fetch(std::string_view name, std::span<const int> rows) = 0;

  // An encoder's step, in parts that count from 0, so that other programs can run between them. All ranks cut
  // it alike. Returns whether that was the last part. A device that is quick enough has only one.
  virtual bool run_part(const Step& step, std::span<const Binding> inputs, int part);

  void run(const Step& step, std::span<const Binding> inputs = {});
  ResultRows fetch_all(std::string_view name);
};

// How many tokens each of a rank's experts has been given in one layer.
struct ExpertLoad {
  int layer = 0;
  int first_expert = 0;
  std::vector<int64_t> num_tokens;
};

// Totals since loading.
struct Counters {
  Traffic dispatch_traffic;
  std::vector<ExpertLoad> expert_loads;
  std::map<std::string, double> op_seconds;  // with DeviceOptions::profile
  HostExpertCounts host_experts;
};

// A graph with its weights and its cache on a device. Its plans share one arena: run one at a time.
class Program {
 public:
  virtual ~Program() = default;

  // Launches the ops one by one, for any step within the capacity.
  virtual Plan& eager() = 0;

  // A plan that replays as a whole and allocates nothing. On the CPU it gives the bits of the eager one.
  virtual std::unique_ptr<Plan> capture(int num_tokens) = 0;

  // Between steps. A block is block_bytes() long and the same on every device, layer after layer: keys and
  // then values as [position][head][dim], in the cache's type; or for each head its state as [key][value],
  // and the last inputs of its convolution as [tap][query, key, value]. A head's int8 codes are followed by
  // their step, if they have one. Both bytes of an int16 value are signed.
  virtual void export_block(int group, int block, std::span<std::byte> bytes) = 0;
  virtual void import_block(int group, int block, std::span<const std::byte> bytes) = 0;

  virtual const Counters& counters() const = 0;

  // Null if its graph has none, or the device cannot move them.
  virtual MovableExperts* movable_experts() { return nullptr; }
};

// It outlives its programs, and all ranks load theirs in the same order.
class Device {
 public:
  virtual ~Device() = default;

  // Of the hardware, or of the kernels that were chosen for it.
  virtual std::string name() const = 0;

  // Throws an Error, with the way out, if the graph has something that no kernel can run. Reads no weight.
  virtual void require_kernels(const Graph& graph) const = 0;

  // What this rank's programs may take in all.
  virtual int64_t usable_bytes() const = 0;

  // What load() takes beyond weight_bytes() and the cache's blocks.
  virtual int64_t working_bytes(const Graph& graph, const Capacity& capacity) const = 0;

  // Has later programs map their weights from these files. Only for a device without memory of its own.
  virtual void map_weights(WeightFiles& files, const Residency& residency);

  // Reads the weights. The graph has been through lower() and quantize_inputs(), and outlives the program. So
  // does the `lender`, which is this device's program for the graph that it borrows matrices from.
  virtual std::unique_ptr<Program> load(const Graph& graph, const Capacity& capacity,
                                        const Program* lender) = 0;

  // The two sides of host_experts.h. The host's device reads a graph that was cut out, and one that
  // `works_beside_host` has later programs leave their host's layers to it.
  virtual std::unique_ptr<HostExperts> load_experts(const Graph& experts, int max_tokens);
  virtual void work_beside(const ExpertHost& host);
};

// The pool and the ranks outlive the device.
struct DeviceSettings {
  ThreadPool& pool;
  DeviceOptions options;
  bool is_exact = false;         // --dtype float32: no float is narrowed
  const Ranks* ranks = nullptr;  // null if there is no other
  int local_rank = 0;            // among the ranks of this machine
  int num_local_ranks = 1;
  Element activations = Element::bf16;  // with has_narrow_activations
  std::optional<Platform> platform;     // whose rules the engine follows
};

// Device::working_bytes() of a device that reserves no memory at start-up.
int64_t estimate_activation_bytes(const Graph& graph, const Capacity& capacity);

// What is known of a kind of device without having one. Each folder of device/ defines one, named `type`.
struct DeviceType {
  std::string_view name;      // for --device
  std::string_view platform;  // whose rules apply by default
  std::string_view rank_noun;
  std::string_view memory_owner;  // as in "too large for the GPU's memory"
  std::string_view caveat;        // is logged at start-up, if there is one

  // An accelerator's memory is reserved at start-up. The host's is only address space until it is used.
  bool has_own_memory = false;
  bool is_asynchronous = false;         // the host is free while a step runs
  bool works_beside_host = false;       // which may keep and run routed experts
  bool has_narrow_activations = false;  // they, its float weights and its cache have one 16-bit type
  bool has_integer_attention = false;   // its cache may be int16, as it then is by default, or int8
  std::span<const int> block_sizes;     // that its attention takes, unless it takes any

  // The formats that it wants weights in, and its passes.
  Recipe (*adapt_recipe)(Recipe recipe, bool is_exact) = nullptr;
  Lowering (*lowering)(bool is_exact) = nullptr;

  // What a lowered graph has that no such device could run. Null for a kind that runs everything.
  std::optional<std::string> (*find_missing_kernel)(const Graph& graph, Platform platform) = nullptr;

  // Device::working_bytes() without one at hand.
  int64_t (*estimate_working_bytes)(const Graph& graph, const Capacity& capacity) = estimate_activation_bytes;

  // For a kind whose hardware decides the platform, and whose operators have that platform's limits. Throws
  // an Error if there is none to ask.
  Platform (*detect_platform)() = nullptr;

  // Throws an Error, with the way out, if the build, a driver, a library or the hardware is missing.
  std::unique_ptr<Device> (*open)(const DeviceSettings& settings) = nullptr;
};

// For Program::export_block() and import_block(). Throws an Error unless there is such a block, of that size.
void require_block(const Graph& graph, const Capacity& capacity, int group, int block, size_t size);

// For Device::usable_bytes() of an accelerator. Some is kept back for what its libraries take as they go:
// code, graphs, buffers, workspaces, and allocations rounded up.
int64_t usable_share(int64_t total_bytes, int64_t free_bytes, double memory_utilization);

// For work in which ranks wait for one another, so that none waits for one that has failed.
template <typename Work>
auto failing_all_ranks(const Ranks* ranks, const Work& work) try {
  return work();
} catch (const std::exception& error) {
  if (ranks != nullptr) ranks->communicator.fail(fmt::format("rank {}: {}", ranks->rank(), error.what()));
  throw;
}

}  // namespace moraine
