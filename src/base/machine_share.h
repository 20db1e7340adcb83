#pragma once

#include <cstdint>

// What is left to this process of a machine that it shares with other models. Like a cgroup's limits these
// bind the whole process, but they may change from step to step, and passing them is not fatal.
namespace moraine {

// available_memory_bytes() is then no more than this.
void limit_memory(int64_t bytes);
int64_t memory_limit();

// From its next job on, a thread pool uses no more. The others sleep.
void limit_threads(int count);
int thread_limit();

}  // namespace moraine
