#pragma once

#include <optional>
#include <string>
#include <vector>

#include "platform/dispatch_method.h"
#include "platform/layout.h"
#include "platform/stream_budget.h"

namespace moraine {

inline constexpr int kMaxRanks = 1024;

struct EplbOptions {
  bool is_enabled = false;
  int window_size = 1000;    // steps whose load counts
  int step_interval = 3000;  // between two rebalancings
  int num_redundant_experts = 0;
  std::string load_file;   // that the first placement follows, with or without rebalancing
  std::string saved_file;  // where the load is written

  bool places_experts() const { return is_enabled || !load_file.empty(); }
};

struct ParallelOptions {
  Layout layout;                                 // of each pipeline stage
  std::string platform = "cpu";                  // a name that parse_platform() knows
  std::optional<DispatchMethod> moe_dispatcher;  // in place of the platform's choice
  std::optional<int> mc2_capacity;               // in tokens for each replica
  std::optional<int> ranks_per_node;
  int rank_timeout_s = 10;  // of silence, after which a rank counts as lost

  EplbOptions eplb;

  // Stages take the ranks from the highest down, so that rank 0 has the last one, and with it the logits.
  int num_stages = 1;
  std::vector<int> first_layers;  // of each stage; empty to balance them

  int world_size() const { return num_stages * layout.num_ranks(); }
  int stage_of(int rank) const { return num_stages - 1 - rank / layout.num_ranks(); }
  int first_rank_of(int stage) const { return (num_stages - 1 - stage) * layout.num_ranks(); }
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
