#pragma once

#include <optional>
#include <string>

#include "base/json_fwd.h"
#include "checkpoint/checkpoint.h"
#include "cli/parsing/command_line.h"
#include "engine/options.h"
#include "platform/cluster_estimate.h"

namespace moraine::cli {

// `plan --nodes`: which layout is best on so many nodes.
class ClusterPlan {
 public:
  explicit ClusterPlan(CommandLine& line);
  ClusterPlan(const ClusterPlan&) = delete;

  // Does nothing without --nodes.
  void estimate(const Checkpoint& checkpoint, EngineOptions options, std::optional<int64_t> node_bytes);

  Json json() const;
  std::string text() const;

 private:
  std::optional<int> num_nodes_;
  int num_sequences_ = 16;
  Cluster cluster_;
  std::vector<LayoutEstimate> estimates_;
};

}  // namespace moraine::cli
