#pragma once

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <new>

// Counts what the whole program allocates. Only one file of a test program may include this.
namespace moraine::testing {
inline std::atomic<int64_t> num_allocations = 0;
}

// NOLINTBEGIN(misc-definitions-in-headers): these may not be inline.
void* operator new(size_t bytes) {
  ++moraine::testing::num_allocations;
  return std::malloc(bytes);
}
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return operator new(bytes); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }
// NOLINTEND(misc-definitions-in-headers)
