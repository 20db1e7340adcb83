#pragma once

#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/types.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace moraine::testing {

// Empty once the process has gone.
inline std::string proc_file(pid_t pid, const std::string& name) {
  std::ostringstream text;
  text << std::ifstream(fmt::format("/proc/{}/{}", pid, name)).rdbuf();
  return text.str();
}

inline std::vector<pid_t> descendants_of(pid_t pid) {
  std::vector<pid_t> all;
  std::istringstream children(proc_file(pid, fmt::format("task/{}/children", pid)));
  for (pid_t child = 0; children >> child;) {
    all.push_back(child);
    std::ranges::copy(descendants_of(child), std::back_inserter(all));
  }
  return all;
}

// Raises this process's limit as far as it may. Returns whether that is enough.
inline bool allow_descriptors(rlim_t count) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  return setrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur >= count;
}

}  // namespace moraine::testing
