#pragma once

#include <map>
#include <vector>

namespace moraine {

using Cpus = std::vector<int>;

// The core and the NUMA node of each CPU, as hwloc finds them. A CPU that it does not know is a core of its
// own, on node 0.
class CpuTopology {
 public:
  // Read once, and the same whatever hwloc's variables say.
  static const CpuTopology& of_this_machine();

  // Of an imagined machine, in hwloc's words: "numa:2 core:4 pu:2".
  static CpuTopology synthetic(const char* description) { return CpuTopology(description); }

  int count_cores(const Cpus& cpus) const;

  // In the order of the nodes' numbers, without those that have none of `cpus`.
  std::vector<Cpus> split_by_node(const Cpus& cpus) const;

 private:
  struct Place {
    int core = 0;  // its first CPU
    int node = 0;
  };

  explicit CpuTopology(const char* description);  // null for this machine

  Place place_of(int cpu) const;

  std::map<int, Place> places_;
};

}  // namespace moraine
