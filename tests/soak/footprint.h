#pragma once

#include <sys/types.h>

#include <cstdint>

namespace moraine::testing {

// What a process and all that it has started hold.
struct Footprint {
  int64_t resident_bytes = 0;  // without the pages of files, which the kernel reads and drops as it likes
  int64_t num_descriptors = 0;
  int64_t num_threads = 0;
};

enum class Processes { all, only_the_root };

Footprint footprint_of(pid_t root, Processes counted);

}  // namespace moraine::testing
