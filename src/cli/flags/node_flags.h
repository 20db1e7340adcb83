#pragma once

#include <optional>

#include "cli/parsing/command_line.h"
#include "comm/cluster_node.h"
#include "platform/options.h"

namespace moraine::cli {

// The flags with which vLLM is started on each node by hand. `node` is set if this one is to meet others.
// Where each has a server of its own behind a load balancer, `options` keeps only this node's replicas
// instead.
void add_node_flags(CommandLine& line, ParallelOptions& options, std::optional<ClusterNode>& node);

}  // namespace moraine::cli
