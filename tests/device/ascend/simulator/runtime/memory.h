#pragma once

#include <cstddef>
#include <cstdint>

#include "device/ascend/simulator/runtime/context.h"

// Callers get addresses that fault on the host; the bytes are kept elsewhere. Each function here fails, with
// `name` in its message, unless its range lies in one live allocation.
namespace moraine::simulator {

// What fresh memory holds: NaN in every float type, and -1 as an index.
constexpr int kGarbage = 0xff;

void check_device_range(const void* address, int64_t size, const char* name);
void check_pinned_range(const void* address, int64_t size, const char* name);
bool is_device_address(const void* address);

// Where the bytes of a range of the current device are.
std::byte* device_bytes(const void* address, int64_t size, const char* name);

// Zeros and garbage take next to no time or memory.
void fill_device(const void* address, int64_t size, int value, const char* name);

void free_all(const Context& context);

}  // namespace moraine::simulator
