#pragma once

#include "device/cpu/stage.h"

// From a graph's nodes to stages.
namespace moraine::cpu {

// The nodes of each stage.
std::vector<Range> cut_into_stages(const Graph& graph);

StagePtr stage_for(std::span<const Node> nodes, const StageContext& context);

// The most that any task of the graph needs.
int64_t most_scratch_floats(const Graph& graph, const WeightStore& weights);

}  // namespace moraine::cpu
