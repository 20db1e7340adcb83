#pragma once

#include <functional>
#include <optional>

#include "device/ascend/expert_loads.h"
#include "device/ascend/feeds.h"
#include "device/ascend/footprint.h"
#include "device/ascend/links.h"
#include "device/ascend/paged_cache.h"
#include "device/ascend/rotary.h"
#include "device/ascend/weights.h"

namespace moraine::ascend {

// Queues the operators of one op, for the running step.
using Stage = std::function<void()>;

// A token's experts, as int32, and their weights.
struct Routes {
  View experts;
  View weights;

  Routes operator[](Range rows) const { return {experts[rows], weights[rows]}; }
};

// What the stages of one program share. It lives as long as they do.
struct Workbench {
  Workbench(const Context& context, ThreadPool& pool, const Ranks* ranks, const Links& links,
            const Graph& graph, const Capacity& capacity, aclDataType type, const Workbench* lender);

  StepRows operator[](Value value) const;
  Routes routes(Value value) const;

  const Graph& graph;
  const Capacity capacity;
  const aclDataType type;  // of the activations
  const Ranks* const ranks;
  const Links& links;

  RunningStep running;
  DispatchMethod dispatch_method = DispatchMethod::allgather;

  const ValueLayout layout;
  const Memory arena;
  Queue queue;
  WeightStore weights;
  Feeds feeds;
  RotaryTables rotary;
  PagedCaches caches;
  ExpertLoads loads;
};

// rows.cc
Stage make_stage(const op::Input& op, const Node& node, Workbench& at);
Stage make_stage(const op::Embed& op, const Node& node, Workbench& at);
Stage make_stage(const op::AddGridEmbedding& op, const Node& node, Workbench& at);
Stage make_stage(const op::MergeInput& op, const Node& node, Workbench& at);
Stage make_stage(const op::Scale& op, const Node& node, Workbench& at);
Stage make_stage(const op::Add& op, const Node& node, Workbench& at);
Stage make_stage(const op::AddNorm& op, const Node& node, Workbench& at);
Stage make_stage(const op::Concat& op, const Node& node, Workbench& at);
Stage make_stage(const op::PickColumns& op, const Node& node, Workbench& at);
Stage make_stage(const op::SelectOutputs& op, const Node& node, Workbench& at);
Stage make_stage(const op::MergeRows& op, const Node& node, Workbench& at);
Stage make_stage(const op::SiluMul& op, const Node& node, Workbench& at);
Stage make_stage(const op::Gelu& op, const Node& node, Workbench& at);
Stage make_stage(const op::Linear& op, const Node& node, Workbench& at);

// attention.cc
Stage make_stage(const op::RopeAngles& op, const Node& node, Workbench& at);
Stage make_stage(const op::RopeCache& op, const Node& node, Workbench& at);
Stage make_stage(const op::Attention& op, const Node& node, Workbench& at);
Stage make_stage(const op::MultiHeadLatentAttention& op, const Node& node, Workbench& at);
Stage make_stage(const op::EncoderAttention& op, const Node& node, Workbench& at);

// experts.cc
Stage make_stage(const op::Route& op, const Node& node, Workbench& at);
Stage make_stage(const op::Experts& op, const Node& node, Workbench& at);

// exchanges.cc
Stage make_stage(const op::GatherColumns& op, const Node& node, Workbench& at);
Stage make_stage(const op::GatherEmbeddings& op, const Node& node, Workbench& at);
Stage make_stage(const op::AllReduce& op, const Node& node, Workbench& at);

// `widths` are by tensor rank.
void gather_columns(Workbench& at, const View& own, std::span<const int> widths, const View& all);
std::vector<int> widths_of(std::span<const Range> shares);

}  // namespace moraine::ascend
