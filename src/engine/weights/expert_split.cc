#include "engine/weights/expert_split.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "device/host_experts.h"
#include "device/host_memory.h"
#include "device/table/devices.h"

namespace moraine {
namespace {

std::vector<MatrixId> ngram_tables(const Graph& graph) {
  std::vector<MatrixId> tables;
  for (const Node& node : graph.nodes) {
    if (const auto* lookup = std::get_if<op::NgramEmbed>(&node.op)) tables.push_back(lookup->table);
  }
  return tables;
}

int64_t host_working_bytes(const Model& model, const EngineOptions& options) {
  const int num_tokens = options.scheduler.max_num_batched_tokens;
  int64_t one_expert = 0;
  int64_t row_bytes = 0;
  for (const Graph* graph : model.graphs()) {
    for (const ExpertLayer& layer : host_layers(*graph)) {
      one_expert = std::max(one_expert, expert_bytes(*graph, {&layer, 1}) / graph->type(layer.routes).width);
      row_bytes = std::max(row_bytes, graph->type(layer.x).width * int64_t{sizeof(float)});
    }
  }
  const int64_t copies =
      std::min(options.device.host_experts.copy_bytes.value_or(INT64_MAX), expert_split(model).host_bytes);
  const auto parcel = [&](int64_t usual) { return std::min(copies, std::max(usual, one_expert)); };
  const int64_t inputs_and_sums = 2 * row_bytes * num_tokens;
  return host_device().estimate_working_bytes(model.graph, {num_tokens}) + inputs_and_sums +
         2 * parcel(kStreamedParcelBytes) + parcel(kHotParcelBytes);
}

}  // namespace

bool may_split(const EngineOptions& options) {
  return find_device(options.device.name).works_beside_host && options.parallel.world_size() == 1;
}

void leave_experts_on_host(Model& model, int num_layers) {
  model.for_each_graph([num_layers](Graph& graph) { leave_experts_on_host(graph, num_layers); });
  if (host_layers(model.graph).empty()) return;
  for (const MatrixId table : ngram_tables(model.graph)) model.graph.borrowed[table] = kOnTheHost;
}

std::vector<int> layers_with_experts(const Model& model) {
  std::vector<int> numbers;
  for (const Graph* graph : model.graphs()) {
    for (const ExpertLayer& layer : expert_layers(*graph)) numbers.push_back(layer.layer);
  }
  return numbers;
}

ExpertSplit expert_split(const Model& model) {
  ExpertSplit split;
  for (const Graph* graph : model.graphs()) {
    for (const ExpertLayer& layer : host_layers(*graph)) {
      split.layers.push_back(layer.layer);
      split.host_bytes += expert_bytes(*graph, {&layer, 1});
    }
  }
  for (const MatrixId table : ngram_tables(model.graph)) {
    if (model.graph.borrowed.contains(table)) split.table_bytes += matrix_bytes(model.graph.matrices[table]);
  }
  return split;
}

int64_t host_demand_bytes(const Model& model, const EngineOptions& options) {
  const ExpertSplit split = expert_split(model);
  return split ? split.host_bytes + split.table_bytes + host_working_bytes(model, options) : 0;
}

WeightPlacement place_host_experts(const Model& model, const EngineOptions& options, int64_t usable_bytes) {
  const ExpertSplit split = expert_split(model);
  if (split.table_bytes > usable_bytes) {
    throw Error(
        "the n-gram tables take {} of the host's memory, and {} is available; use --device cpu, which leaves "
        "them in a file",
        format_bytes(split.table_bytes), format_bytes(usable_bytes));
  }
  const int64_t room = usable_bytes - split.table_bytes - host_working_bytes(model, options);
  return place_weights({.experts = split.host_bytes}, options.weights, std::max<int64_t>(room, 0), {});
}

std::string ExpertSplit::describe() const {
  const std::string which = layers.size() == 1
                                ? fmt::format("layer {}", layers.front())
                                : fmt::format("layers {} to {}", layers.front(), layers.back());
  return fmt::format(
      "the routed experts of {} ({}) run on the CPU{}", which, format_bytes(host_bytes),
      table_bytes > 0 ? fmt::format(" beside {} of n-gram tables", format_bytes(table_bytes)) : "");
}

}  // namespace moraine
