#pragma once

#include <optional>
#include <vector>

#include "base/cpu_topology.h"

// Memory is slower from another NUMA node, and a page lies on the node of the thread that first touches it.
// So a rank that keeps its threads on one node has its weights there too.
namespace moraine {

// The calling thread's affinity.
Cpus allowed_cpus();

// Those, by node.
std::vector<Cpus> numa_nodes();

// Spreads a machine's ranks evenly over the nodes, and keeps the calling thread, with those that it starts
// from now on, on its rank's node. Returns the rank's share of that node's cores. If it wants more threads
// than that, it gets all nodes and no result.
std::optional<int> keep_on_one_node(const std::vector<Cpus>& nodes, int rank, int num_ranks,
                                    std::optional<int> wanted_threads);

}  // namespace moraine
