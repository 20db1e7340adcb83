#pragma once

#include <pthread.h>

#include <optional>
#include <vector>

#include "base/cpu_topology.h"

// Memory is slower from another NUMA node, and a page lies on the node of the thread that first touches it.
// So threads stay on their nodes, and each node packs the weights that its own threads will read.
namespace moraine {

// The calling thread's affinity.
Cpus allowed_cpus();

// Those, by node.
std::vector<Cpus> numa_nodes();

void keep_on(pthread_t thread, const Cpus& cpus);

// Where a rank's threads run.
struct ThreadPlacement {
  int num_threads = 1;
  std::vector<Cpus> nodes;  // each gets an equal run of the threads. Without any, they run anywhere.

  bool operator==(const ThreadPlacement&) const = default;
};

// Shares the nodes evenly among a machine's ranks. A rank's threads take as few of its own as have room for
// them, and by default there are as many as its nodes can have in equal numbers. The calling thread, with
// those that it starts from now on, stays on the first of them. More threads than there is room for run
// anywhere.
ThreadPlacement place_rank(const std::vector<Cpus>& nodes, int rank, int num_ranks,
                           std::optional<int> wanted_threads);

}  // namespace moraine
