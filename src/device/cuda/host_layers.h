#pragma once

#include <exception>

#include "device/cuda/branch.h"
#include "device/cuda/expert_stream.h"
#include "device/cuda/hot_experts.h"
#include "device/cuda/streaming_choice.h"
#include "device/device.h"

namespace moraine::cuda {

// The layers of a program whose experts lie on the host. Each forks the stream:
//
//     x and routes to the host -+- the host's experts, sums to the GPU -+- add the hot experts' sums
//                               +- hot experts, shared experts ---------+
//
// The host's part is a function in the stream's order, so a captured graph holds all of it.
class HostLayers {
 public:
  // `trunk` is that of the graph without the host's experts.
  HostLayers(const Context& context, const Graph& graph, const StageContext& trunk, const Extent& most,
             const ExpertHost& host, const HostExpertOptions& options);

  // For the layer that makes these sums.
  Stage fork(Value sums);

  // What must run before a task, if it is the first to read a layer's sums. Tasks come in their order.
  std::optional<Stage> join_before(const Task& task);

  // The step before has ended.
  void begin_step(const Extent& live);

  // Context::wait() comes between these two. The second throws what the host's part has met.
  void sleep_until_idle() const { branch_.sleep_until_idle(); }
  void end_step();

  const std::vector<ExpertLoad>& loads() const { return loads_; }
  const HostExpertCounts& counts() const { return counts_; }

 private:
  struct Layer {
    HostLayers* owner;
    int index;
    Value sums_value;
    Rows rows;
    int width;
    int top_k;
    const float* x;  // these three are on the GPU
    const Route* routes;
    float* sums;
    ExpertProducts* products = nullptr;  // if the GPU has room for copies
    const ExpertSet* hot = nullptr;      // if it has any
    bool is_forked = false;              // in the launch that is under way

    int64_t bytes(int num_tokens) const { return num_tokens * int64_t{width} * 4; }
    bool is_hot(int expert) const { return hot != nullptr && hot->contains(expert); }
  };

  void make_room_for_copies(const Graph& graph, const StageContext& trunk, const Extent& most,
                            const ExpertHost& host);
  void launch_fork(Layer& layer, Extent& extent);
  bool try_streaming(const Layer& layer, Extent& extent);
  void run_on_host(const Layer& layer);

  // Of the step, from those in routes_: into num_routes_, and from there into the totals.
  std::span<Choice> count_routes(const Layer& layer);
  void add_to_totals(const Layer& layer, int64_t& num_cold);

  const Context& context_;
  std::unique_ptr<HostExperts> experts_;
  std::deque<Layer> layers_;
  std::optional<ExpertProgram> products_;
  std::optional<HotExperts> hot_;
  std::optional<ExpertStream> stream_;
  StreamingChoice choice_;
  size_t num_joined_ = 0;  // as stages are made

  // Pinned. Layers take turns.
  Memory x_;
  Memory routes_;
  Memory sums_;

  // While the stream has a function of the host's, these are that function's.
  Extent live_;
  std::vector<int> num_routes_;  // by expert
  std::vector<ExpertLoad> loads_;
  HostExpertCounts counts_;
  std::exception_ptr failure_;

  Branch branch_;  // last, so that it waits before the rest is gone
};

}  // namespace moraine::cuda
