#include "device/cpu/expert_runner.h"

#include <algorithm>

#include "device/cpu/stage_list.h"

namespace moraine::cpu {
namespace {

Graph for_received_rows(Graph graph) {
  quantize_inputs(graph);
  for (ValueType& type : graph.values) type.rows = Rows::received;
  return graph;
}

}  // namespace

ExpertRunner::ExpertRunner(Graph graph, int max_tokens, const Kernels& kernels, ThreadPool& pool,
                           const WeightMapping& mapping)
    : graph_(for_received_rows(std::move(graph))),
      weights_(graph_, kernels, pool, mapping, nullptr),
      no_cache_(graph_, {}, pool),
      no_states_(graph_, {}),
      runner_(pool, most_scratch_floats(graph_, weights_)) {
  const std::vector<Range> runs = cut_into_stages(graph_);
  const Activations activations(graph_, runs, weights_);
  const Capacity capacity{.num_tokens = max_tokens};
  arena_.emplace(activations.bytes(capacity), "the experts' activations");
  const StageContext context{.graph = graph_,
                             .kernels = kernels,
                             .weights = weights_,
                             .cache = no_cache_,
                             .states = no_states_,
                             .buffers = activations.place(arena_->data(), capacity),
                             .num_tokens = max_tokens,
                             .exchanges = nullptr,
                             .expert_loads = loads_};
  for (const ExpertLayer& part : expert_layers(graph_)) {
    Layer& layer = layers_.emplace_back(Layer{context[part.x], context[part.routes], context[part.sums]});
    for (const Range run : runs) {
      const Range own = overlap(run, part.nodes);
      if (own.size() <= 0) continue;
      layer.stages.push_back(stage_for(std::span(graph_.nodes).subspan(own.begin, own.size()), context));
    }
  }
  tokens_.reserve(max_tokens);
  num_routes_.reserve(max_tokens);
}

void ExpertRunner::run(int index, std::span<const float> x, std::span<const Choice> routes,
                       std::span<float> sums) {
  const Layer& layer = layers_[index];
  const int top_k = layer.routes.type.copies;
  const int width = layer.x.type.width;
  const auto is_here = [](const Choice& route) { return route.expert >= 0; };
  tokens_.clear();
  num_routes_.clear();
  for (int token = 0; token * top_k < std::ssize(routes); ++token) {
    const auto row = static_cast<int>(tokens_.size());
    auto* const first = layer.routes.row<Choice>(row * top_k);
    const Choice* const end = std::ranges::copy_if(routes.subspan(token * top_k, top_k), first, is_here).out;
    if (end == first) continue;
    std::copy_n(&x[int64_t{token} * width], width, layer.x.row(row));
    tokens_.push_back(token);
    num_routes_.push_back(static_cast<int>(end - first));
  }
  RunningStep step;
  step.received_copies = num_routes_;
  runner_.run(layer.stages, step);
  if (tokens_.size() * width < sums.size()) std::ranges::fill(sums, 0.0F);
  for (int row = 0; const int token : tokens_) {
    std::copy_n(layer.sums.row(row++), width, &sums[int64_t{token} * width]);
  }
}

}  // namespace moraine::cpu
