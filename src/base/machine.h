#pragma once

#include <cstdint>

// What this process may use of the machine, inside a container too.
namespace moraine {

// Physical cores in the affinity mask, and no more than the cgroup's quota.
int usable_cores();

int64_t available_memory_bytes();

// What `ulimit -v` leaves. Mapped files count towards that limit too.
int64_t available_address_bytes();

// How often the process has waited for a page of a file.
int64_t count_major_faults();

// What it has mapped of files in huge pages.
int64_t count_huge_file_bytes();

// Under `ulimit -v`, has threads share malloc's arenas, each of which reserves 64 MiB. Call it before any
// starts.
void spare_address_space();

}  // namespace moraine
