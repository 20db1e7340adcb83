#pragma once

#include "cli/parsing/command_line.h"
#include "platform/options.h"

namespace moraine::cli {

// The flags with which vLLM is started on each node by hand, or placed by Ray. Ranks here know each other
// only through one launcher, so such a command serves its own node's replicas by themselves.
void add_node_flags(CommandLine& line, ParallelOptions& options);

}  // namespace moraine::cli
