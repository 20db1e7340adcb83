#pragma once

#include <cstdint>

// What this process may use of the machine, inside a container too.
namespace moraine {

// Physical cores in the affinity mask, and no more than the cgroup's quota.
int usable_cores();

int64_t available_memory_bytes();

}  // namespace moraine
