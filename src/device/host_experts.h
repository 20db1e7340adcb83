#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "moe/dispatcher.h"

// Routed experts that lie in the host's memory, while an accelerator runs the rest of their graph.
namespace moraine {

class Device;
class ThreadPool;

// In Graph::borrowed, for a matrix of such an expert, and for a table that the accelerator reads from there.
inline constexpr MatrixId kOnTheHost = -2;

// The nodes of a lowered graph that take a layer's tokens through its experts. They read x and routes alone.
struct ExpertLayer {
  int layer = 0;
  Range nodes;
  Value x{};
  Value routes{};
  Value sums{};
  std::vector<std::vector<MatrixId>> products;  // the matrices of each, by expert
};

std::vector<ExpertLayer> expert_layers(const Graph& graph);

// Puts the experts of the layers below `num_layers` on the host, and no others.
void leave_experts_on_host(Graph& graph, int num_layers);
std::vector<ExpertLayer> host_layers(const Graph& graph);

int64_t expert_bytes(const Graph& graph, std::span<const ExpertLayer> layers);

// The accelerator's part. An Experts op without matrices stands for each of the host's layers, and everything
// keeps its id.
Graph without_host_experts(Graph graph);

// The layers alone, and without Quantize ops, as those are each device's own. Before each comes an Experts op
// that only names x and routes: whoever runs the layer fills them in.
Graph cut_out(const Graph& graph, std::span<const ExpertLayer> layers);

// Such a graph on the host's device.
class HostExperts {
 public:
  virtual ~HostExperts() = default;

  // Throws an Error if the weights can be trusted no more.
  virtual void begin_step() = 0;

  // For the graph's layer of that index, and some tokens. A route to a negative expert adds nothing. Any
  // thread may call, but one at a time.
  virtual void run(int index, std::span<const float> x, std::span<const Choice> routes,
                   std::span<float> sums) = 0;
};

// What an accelerator needs for graphs with such experts. It outlives the accelerator.
struct ExpertHost {
  Device& device;
  ThreadPool& pool;  // that device's, which nothing else uses

  // The accelerator's memory for copies of them, as a share of their bytes.
  double copy_share = 0;

  // Copies are read from the checkpoint at any time. This throws an Error if that has changed.
  std::function<void()> require_same_checkpoint;
};

}  // namespace moraine
