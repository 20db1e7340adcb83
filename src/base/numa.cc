#include "base/numa.h"

#include <sched.h>

#include <algorithm>
#include <span>

#include "base/error.h"
#include "base/machine.h"

namespace moraine {
namespace {

void keep_on(std::span<const Cpus> nodes) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const Cpus& node : nodes) {
    for (const int cpu : node) CPU_SET(cpu, &set);
  }
  if (sched_setaffinity(0, sizeof set, &set) != 0) {
    throw Error("cannot set the CPU affinity: {}", errno_text());
  }
}

}  // namespace

Cpus allowed_cpus() {
  cpu_set_t set;
  CPU_ZERO(&set);
  sched_getaffinity(0, sizeof set, &set);
  Cpus cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

std::vector<Cpus> numa_nodes() { return CpuTopology::of_this_machine().split_by_node(allowed_cpus()); }

std::optional<int> keep_on_one_node(const std::vector<Cpus>& nodes, int rank, int num_ranks,
                                    std::optional<int> wanted_threads) {
  const auto node_of = [&](int index) { return index * nodes.size() / num_ranks; };
  int num_neighbours = 0;
  for (int other = 0; other < num_ranks; ++other) num_neighbours += node_of(other) == node_of(rank) ? 1 : 0;

  keep_on(nodes);
  const int share_of_all = usable_cores() / num_ranks;  // which a cgroup's quota may lower
  keep_on({&nodes[node_of(rank)], 1});
  const int num_cores = std::max(std::min(usable_cores() / num_neighbours, share_of_all), 1);
  if (wanted_threads.value_or(0) <= num_cores) return num_cores;
  keep_on(nodes);
  return std::nullopt;
}

}  // namespace moraine
