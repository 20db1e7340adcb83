#pragma once

#include <optional>
#include <string>
#include <vector>

#include "platform/dispatch_method.h"
#include "platform/layout.h"
#include "platform/stream_budget.h"

namespace moraine {

inline constexpr int kMaxRanks = 1024;

struct ParallelOptions {
  Layout layout;
  std::string platform = "cpu";                  // a name that parse_platform() knows
  std::optional<DispatchMethod> moe_dispatcher;  // in place of the platform's choice
  std::optional<int> mc2_capacity;               // in tokens for each replica
  std::optional<int> ranks_per_node;
  int rank_timeout_s = 10;  // of silence, after which a rank counts as lost
};

struct GraphOptions {
  bool enforce_eager = false;
  std::vector<int> capture_sizes;                     // in tokens; empty for the default list
  std::optional<int> max_capture_size;                // in tokens; the default list goes up to it
  std::optional<std::vector<int>> graph_batch_sizes;  // in requests, beside capture_sizes
  std::optional<int> max_graphs;                      // in place of the platform's budget
  HcclExpansionMode hccl_op_expansion_mode = HcclExpansionMode::standard;
};

}  // namespace moraine
