#include "base/machine_share.h"

#include <atomic>
#include <climits>

namespace moraine {
namespace {

std::atomic<int64_t> most_memory_bytes = INT64_MAX;
std::atomic<int> most_threads = INT_MAX;

}  // namespace

void limit_memory(int64_t bytes) { most_memory_bytes = bytes; }

int64_t memory_limit() { return most_memory_bytes; }

void limit_threads(int count) { most_threads = count; }

int thread_limit() { return most_threads; }

}  // namespace moraine
