#pragma once

#include <optional>
#include <string>
#include <vector>

#include "platform/dispatch_rule.h"
#include "platform/model_shape.h"
#include "platform/options.h"
#include "platform/remarks.h"
#include "platform/step_shape.h"
#include "platform/stream_budget.h"

namespace moraine {

// What the platform's rules make of a model and the options. The engine obeys it and `moraine plan` prints
// it.
struct StepRules : Remarks {
  ModelShape model;
  StepShape shape;
  DispatchRule dispatch;  // whose layout has no expert parallelism if the model is dense

  bool is_moe = false;
  // In tokens for each replica, before the split over its tensor ranks, which need not be even
  // if the user gave it.
  int mc2_capacity = 0;
  std::optional<int> ranks_per_node;  // the user's, or else the platform's if it has one

  std::vector<int> graph_sizes;        // in tokens, ascending
  std::optional<StreamBudget> budget;  // on Ascend
  std::optional<int> max_graphs;       // the user's, or else the budget's

  // `max_tokens` is the largest token count of any replica in the step. Allocates nothing.
  DispatchChoice choose(int max_tokens) const { return choose_dispatch(dispatch, max_tokens); }

  // "mc2-hierarchical up to 96 tokens, then allgather"
  std::string describe_dispatch() const { return describe(dispatch); }

  // The smallest graph size that holds a step; without one, the step runs eagerly.
  std::optional<int> graph_size_for(int max_tokens) const;
};

// The model's draft layers count only if they are to run. Where the platform's own operators are to run,
// their limits hold. Other ranks only rehearse the rules, and are warned of those.
StepRules step_rules(const ModelShape& model, const StepShape& shape, const ParallelOptions& parallel,
                     const GraphOptions& graphs, bool runs_operators);

}  // namespace moraine
