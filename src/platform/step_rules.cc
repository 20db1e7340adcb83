#include "platform/step_rules.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "platform/graph_sizes.h"
#include "platform/mc2_limits.h"

namespace moraine {
namespace {

void warn_of_idle_flags(StepRules& rules, const ParallelOptions& options) {
  if (!rules.is_moe && options.layout.expert_parallel) {
    rules.warnings.emplace_back(
        "--enable-expert-parallel shards nothing, as the model is dense; leave it out");
  }
  const std::optional<DispatchMethod> forced = rules.dispatch.forced;
  if (const DispatchChoice choice = rules.choose(0); forced && *forced != choice.method) {
    rules.warnings.push_back(
        fmt::format("--moe-dispatcher {} has no effect, as {}; {}", name_of(*forced),
                    rules.is_moe ? choice.reason : "the model is dense",
                    rules.is_moe ? "use --enable-expert-parallel on two ranks or more" : "leave it out"));
  }
}

void settle_dispatch(StepRules& rules, const ParallelOptions& options, bool runs_operators) {
  DispatchRule& rule = rules.dispatch;
  rule = {.platform = parse_platform(options.platform),
          .layout = options.layout,
          .top_k = rules.model.top_k,
          .forced = options.moe_dispatcher};
  if (!rules.is_moe) rule.layout.expert_parallel = false;
  rules.ranks_per_node = options.ranks_per_node ? options.ranks_per_node : node_size(rule.platform);
  rule.spans_nodes = rule.layout.num_ranks() > rules.ranks_per_node.value_or(kMaxRanks);
  runs_operators ? keep_mc2_limits(rule, rules.model, rules) : check_mc2_limits(rule, rules.model, rules);
  rules.mc2_capacity = rule.capacity =
      mc2_capacity(rule, rules.shape, options.mc2_capacity, runs_operators, rules);
  if (const auto window = hccl_buffsize_mb(rule, rules.model);
      runs_operators && window > kDefaultHcclBuffsizeMb) {
    rules.notes.push_back(fmt::format(
        "MC2 needs a window above HCCL's default of {} MB, so HCCL_BUFFSIZE={} is set unless it is given",
        kDefaultHcclBuffsizeMb, *window));
  }
}

void settle_budget(StepRules& rules, const Layout& layout, const GraphOptions& options) {
  rules.max_graphs = options.max_graphs;
  if (!is_ascend(rules.dispatch.platform)) return;
  if (rules.model.num_layers == 0) {
    throw Error(
        R"(config.json: "num_hidden_layers" is missing or below 1, and the stream budget depends on it)");
  }
  rules.budget = stream_budget(rules.model.num_layers, rules.model.num_mtp_layers, rules.is_moe, layout,
                               options.hccl_op_expansion_mode);
  if (!rules.max_graphs) rules.max_graphs = rules.budget->max_graphs();
}

void thin_to_budget(StepRules& rules, const GraphOptions& options) {
  std::vector<int>& sizes = rules.graph_sizes;
  if (rules.max_graphs && std::ssize(sizes) > *rules.max_graphs) {
    const std::string before = describe_sizes(sizes);
    const std::string limit = options.max_graphs
                                  ? fmt::format("--max-graphs {}", *options.max_graphs)
                                  : fmt::format("the stream budget, {}", rules.budget->arithmetic());
    sizes = thin_sizes(sizes, *rules.max_graphs);
    if (sizes.size() > 1 || options.max_graphs) {
      rules.notes.push_back(
          fmt::format("graph sizes {} are thinned to {}, for {}", before, describe_sizes(sizes), limit));
    } else {
      rules.warnings.push_back(
          fmt::format("by {}, {}; if the driver holds more graphs, say how many with --max-graphs", limit,
                      sizes.empty() ? "no graph fits, so every step runs eagerly"
                                    : fmt::format("only the largest graph size, {}, is kept", sizes.back())));
    }
  }
  if (rules.budget && std::ssize(sizes) > rules.budget->max_graphs()) {
    rules.warnings.push_back(
        fmt::format("{} graph sizes are above the stream budget, {}; unless the driver holds more graphs, "
                    "leave out --max-graphs",
                    sizes.size(), rules.budget->arithmetic()));
  }
}

// On A2 and A5 a size above the capacity is kept, and on a device its graph holds one dispatcher for good.
void note_padding_past_capacity(StepRules& rules) {
  const std::optional<int> size = rules.graph_size_for(rules.mc2_capacity);
  if (!size || rules.choose(*size).method == rules.choose(rules.mc2_capacity).method) return;
  rules.notes.push_back(fmt::format(
      "a step at the MC2 capacity of {0} tokens is padded to graph size {1}, which on an NPU holds {2}, "
      "so that it runs eagerly; --mc2-capacity {1} avoids that",
      rules.mc2_capacity, *size, name_of(rules.choose(*size).method)));
}

}  // namespace

std::optional<int> StepRules::graph_size_for(int max_tokens) const {
  const auto size = std::ranges::lower_bound(graph_sizes, max_tokens);
  return size == graph_sizes.end() ? std::nullopt : std::optional(*size);
}

StepRules step_rules(const ModelShape& model, const StepShape& shape, const ParallelOptions& parallel,
                     const GraphOptions& graphs, bool runs_operators) {
  StepRules rules;
  rules.model = model;
  rules.is_moe = model.is_moe();
  rules.shape = shape;
  settle_dispatch(rules, parallel, runs_operators);
  warn_of_idle_flags(rules, parallel);
  settle_budget(rules, parallel.layout, graphs);
  if (graphs.enforce_eager) return rules;
  rules.graph_sizes = capturable_sizes({.tokens = graphs.capture_sizes,
                                        .requests = graphs.graph_batch_sizes,
                                        .max_tokens = graphs.max_capture_size},
                                       rules.shape, rules.dispatch, rules);
  thin_to_budget(rules, graphs);
  note_padding_past_capacity(rules);
  return rules;
}

}  // namespace moraine
