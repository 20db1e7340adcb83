#include "soak/footprint.h"

#include <filesystem>

#include "support/processes.h"

namespace moraine::testing {

Footprint footprint_of(pid_t root, Processes counted) {
  std::vector<pid_t> pids = counted == Processes::all ? descendants_of(root) : std::vector<pid_t>();
  pids.push_back(root);
  Footprint total;
  for (const pid_t pid : pids) {
    const std::string status = proc_file(pid, "status");
    const auto field = [&](std::string_view key) {
      return std::stoll(status.substr(status.find(key) + key.size()));
    };
    total.resident_bytes += (field("RssAnon:") + field("VmSwap:")) * 1024;
    total.num_threads += field("Threads:");
    total.num_descriptors +=
        std::ranges::distance(std::filesystem::directory_iterator(fmt::format("/proc/{}/fd", pid)));
  }
  return total;
}

}  // namespace moraine::testing
