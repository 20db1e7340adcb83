#include "base/machine.h"

#include <malloc.h>
#include <sys/resource.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "base/numa.h"
#include "base/numbers.h"

namespace moraine {
namespace {

namespace fs = std::filesystem;

// This process's cgroup and those above it, since the limits of each apply.
std::vector<fs::path> cgroup_folders() {
  std::vector<fs::path> folders;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {  // "id:controllers:path"; version 2 names none
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    folders.push_back(fs::path("/sys/fs/cgroup") / line.substr(first + 1, second - first - 1));
    for (const fs::path& part : fs::path(line.substr(second + 1)).relative_path()) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

// 0 where the file is absent or says "max".
int64_t read_number(const fs::path& file) {
  int64_t number = 0;
  std::ifstream(file) >> number;
  return number;
}

// The number after `key` in a file of "key number ..." lines.
int64_t read_field(const fs::path& file, std::string_view key) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(key)) return std::stoll(line.substr(key.size()));
  }
  return 0;
}

int64_t quota_cores(const fs::path& cgroup) {
  int64_t quota_us = read_number(cgroup / "cpu.cfs_quota_us");
  int64_t period_us = read_number(cgroup / "cpu.cfs_period_us");
  std::ifstream(cgroup / "cpu.max") >> quota_us >> period_us;
  return quota_us > 0 && period_us > 0 ? ceil_div(quota_us, period_us) : std::numeric_limits<int>::max();
}

std::optional<int64_t> address_space_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return std::nullopt;
  return static_cast<int64_t>(limit.rlim_cur);
}

}  // namespace

int usable_cores() {
  int64_t count = CpuTopology::of_this_machine().count_cores(allowed_cpus());
  for (const fs::path& cgroup : cgroup_folders()) count = std::min(count, quota_cores(cgroup));
  return std::max<int>(count, 1);
}

int64_t available_memory_bytes() {
  int64_t bytes = read_field("/proc/meminfo", "MemAvailable:") * 1024;
  for (const fs::path& cgroup : cgroup_folders()) {
    const int64_t limit =
        std::max(read_number(cgroup / "memory.max"), read_number(cgroup / "memory.limit_in_bytes"));
    // File pages count as used too, but give way.
    const fs::path stat = cgroup / "memory.stat";
    if (limit > 0) {
      bytes = std::min(bytes, limit - read_field(stat, "anon ") - read_field(stat, "total_rss "));
    }
  }
  if (const std::optional<int64_t> limit = address_space_limit()) {
    bytes = std::min(bytes, *limit - read_field("/proc/self/status", "VmSize:") * 1024);
  }
  return std::max<int64_t>(bytes, 0);
}

void spare_address_space() {
  if (address_space_limit()) mallopt(M_ARENA_MAX, 1);
}

}  // namespace moraine
