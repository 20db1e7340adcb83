#include "base/numa.h"

#include <sched.h>

#include <algorithm>
#include <functional>
#include <map>
#include <system_error>

#include "base/error.h"
#include "base/machine.h"

namespace moraine {
namespace {

// As far as a cgroup's quota lets them be used.
int move_to_and_count_cores(const Cpus& cpus) {
  keep_on(pthread_self(), cpus);
  return usable_cores();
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

void keep_on(pthread_t thread, const Cpus& cpus) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int cpu : cpus) CPU_SET(cpu, &set);
  if (const int code = pthread_setaffinity_np(thread, sizeof set, &set); code != 0) {
    throw Error("cannot set the CPU affinity: {}", std::system_category().message(code));
  }
}

ThreadPlacement place_rank(const std::vector<Cpus>& nodes, int rank, int num_ranks,
                           std::optional<int> wanted_threads) {
  const auto first_node = [&](int index) { return index * static_cast<int>(nodes.size()) / num_ranks; };
  int num_neighbours = 0;
  for (int other = 0; other < num_ranks; ++other) {
    num_neighbours += first_node(other) == first_node(rank) ? 1 : 0;
  }

  std::multimap<int, Cpus, std::greater<>> own;  // by the rank's share of their cores
  for (int node = first_node(rank); node < std::max(first_node(rank + 1), first_node(rank) + 1); ++node) {
    own.emplace(std::max(move_to_and_count_cores(nodes[node]) / num_neighbours, 1), nodes[node]);
  }
  int most_threads = 0;
  for (int count = 0; const auto& [cores, cpus] : own) most_threads = std::max(most_threads, ++count * cores);

  Cpus all;
  for (const Cpus& node : nodes) all.insert(all.end(), node.begin(), node.end());
  const int share_of_all = std::max(move_to_and_count_cores(all) / num_ranks, 1);
  ThreadPlacement placement{wanted_threads.value_or(std::min(most_threads, share_of_all))};
  if (placement.num_threads > most_threads) return placement;
  for (const auto& [cores, cpus] : own) {
    placement.nodes.push_back(cpus);
    if (std::ssize(placement.nodes) * cores >= placement.num_threads) break;
  }
  keep_on(pthread_self(), placement.nodes.front());
  return placement;
}

}  // namespace moraine
