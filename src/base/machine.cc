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

#include "base/machine_share.h"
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

std::optional<int64_t> resource_limit(int resource) {
  rlimit limit{};
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return std::nullopt;
  return static_cast<int64_t>(limit.rlim_cur);
}

// `field` is what the process has of it, in /proc/self/status.
int64_t left_of_limit(int resource, std::string_view field) {
  const std::optional<int64_t> limit = resource_limit(resource);
  return limit ? *limit - read_field("/proc/self/status", field) * 1024 : std::numeric_limits<int64_t>::max();
}

// File pages count as used too, but give way, unless they are those of a tmpfs.
int64_t left_in(const fs::path& cgroup) {
  const fs::path stat = cgroup / "memory.stat";
  const int64_t used = read_field(stat, "anon ") + read_field(stat, "total_rss ") +
                       std::max(read_field(stat, "shmem "), read_field(stat, "total_shmem "));
  int64_t bytes = std::numeric_limits<int64_t>::max();
  for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
    if (const int64_t limit = read_number(cgroup / name); limit > 0) bytes = std::min(bytes, limit - used);
  }
  return bytes;
}

}  // namespace

int usable_cores() {
  int64_t count = CpuTopology::of_this_machine().count_cores(allowed_cpus());
  for (const fs::path& cgroup : cgroup_folders()) count = std::min(count, quota_cores(cgroup));
  return std::max<int>(count, 1);
}

int64_t available_memory_bytes() {
  int64_t bytes = read_field("/proc/meminfo", "MemAvailable:") * 1024;
  for (const fs::path& cgroup : cgroup_folders()) bytes = std::min(bytes, left_in(cgroup));
  return std::max<int64_t>(
      std::min({bytes, memory_limit(), available_address_bytes(), left_of_limit(RLIMIT_DATA, "VmData:")}), 0);
}

int64_t available_address_bytes() { return left_of_limit(RLIMIT_AS, "VmSize:"); }

int64_t count_major_faults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_majflt;
}

int64_t count_huge_file_bytes() { return read_field("/proc/self/smaps_rollup", "FilePmdMapped:") * 1024; }

void spare_address_space() {
  if (resource_limit(RLIMIT_AS)) mallopt(M_ARENA_MAX, 1);
}

}  // namespace moraine
