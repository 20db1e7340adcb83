#include "base/cpu_topology.h"

#include <hwloc.h>
#include <unistd.h>

#include <memory>
#include <set>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace moraine {
namespace {

// hwloc's variables can put another machine in this one's place. And only they can silence it, or keep it
// from loading plugins, which bring X11 and OpenCL along. The other variables stay, for other threads to
// read.
std::vector<const char*> environment_for_hwloc() {
  std::vector<const char*> entries = {"HWLOC_PLUGINS_PATH=", "HWLOC_HIDE_ERRORS=2"};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with("HWLOC_")) entries.push_back(*entry);
  }
  entries.push_back(nullptr);
  return entries;
}

void require_hwloc(int status) {
  if (status != 0) throw Error("hwloc cannot read the CPU topology: {}", errno_text());
}

}  // namespace

const CpuTopology& CpuTopology::of_this_machine() {
  static const CpuTopology topology = [] {
    static std::vector<const char*> entries = environment_for_hwloc();  // a reader may outlast the loan
    const std::unique_ptr<char*, void (*)(char**)> loan(
        std::exchange(environ, const_cast<char**>(entries.data())), [](char** own) { environ = own; });
    return CpuTopology(nullptr);
  }();
  return topology;
}

// No hwloc topology is kept: Open MPI shares the library, and would find it set up without plugins.
CpuTopology::CpuTopology(const char* description) {
  hwloc_topology_t topology = nullptr;
  require_hwloc(hwloc_topology_init(&topology));
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology, hwloc_topology_destroy);
  if (description != nullptr) require_hwloc(hwloc_topology_set_synthetic(topology, description));
  // All CPUs, since callers ask about those that they may use, and nothing else that takes time to find.
  require_hwloc(hwloc_topology_set_flags(
      topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED | HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING |
                    HWLOC_TOPOLOGY_FLAG_NO_DISTANCES | HWLOC_TOPOLOGY_FLAG_NO_MEMATTRS |
                    HWLOC_TOPOLOGY_FLAG_NO_CPUKINDS));
  require_hwloc(hwloc_topology_set_cache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE));
  require_hwloc(hwloc_topology_load(topology));

  for (hwloc_obj_t cpu = nullptr;
       (cpu = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_PU, cpu)) != nullptr;) {
    const hwloc_obj* core = hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_CORE, cpu);
    // Nodes of memory alone, such as HBM or CXL, have the higher numbers.
    places_[static_cast<int>(cpu->os_index)] = {
        .core = hwloc_bitmap_first((core != nullptr ? core : cpu)->cpuset),
        .node = hwloc_bitmap_first(cpu->nodeset)};
  }
}

int CpuTopology::count_cores(const Cpus& cpus) const {
  std::set<int> cores;
  for (const int cpu : cpus) cores.insert(place_of(cpu).core);
  return static_cast<int>(cores.size());
}

std::vector<Cpus> CpuTopology::split_by_node(const Cpus& cpus) const {
  std::map<int, Cpus> by_number;
  for (const int cpu : cpus) by_number[place_of(cpu).node].push_back(cpu);
  std::vector<Cpus> nodes;
  nodes.reserve(by_number.size());
  for (auto& [number, own] : by_number) nodes.push_back(std::move(own));
  return nodes;
}

CpuTopology::Place CpuTopology::place_of(int cpu) const {
  const auto found = places_.find(cpu);
  return found != places_.end() ? found->second : Place{.core = cpu};
}

}  // namespace moraine
