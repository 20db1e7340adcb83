#include "device/ascend/simulator/runtime/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "base/numbers.h"
#include "device/ascend/simulator/runtime/failure.h"
#include "device/ascend/simulator/runtime/settings.h"

namespace moraine::simulator {
namespace {

constexpr int64_t kChunk = 64 << 10;  // a whole number of pages on any machine
constexpr int64_t kAlignment = 512;

std::byte* map_pages(int64_t size, int protection) {
  void* pages = mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE_OR(ACL_ERROR_RT_MEMORY_ALLOCATION, pages != MAP_FAILED, "the host cannot map ", size, " bytes");
  return static_cast<std::byte*>(pages);
}

// Garbage is written when a chunk is first used.
class Allocation {
 public:
  Allocation(const Context* owner, int64_t size)
      : owner(owner),
        size(size),
        stale_(ceil_div(size, kChunk), 1),
        bytes_(map_pages(round_up(size, kChunk), PROT_READ | PROT_WRITE)) {}
  Allocation(const Allocation&) = delete;
  ~Allocation() { munmap(bytes_, round_up(size, kChunk)); }

  std::byte* use(int64_t begin, int64_t end) {
    char* const last = stale_.data() + ceil_div(end, kChunk);
    char* chunk = stale_.data() + begin / kChunk;
    while (begin < end && (chunk = static_cast<char*>(std::memchr(chunk, 1, last - chunk)))) {
      const int64_t offset = (chunk - stale_.data()) * kChunk;
      std::memset(bytes_ + offset, kGarbage, std::min(kChunk, size - offset));
      *chunk = 0;
    }
    return bytes_ + begin;
  }

  void fill(int64_t begin, int64_t end, int value) {
    const auto write = [&](int64_t from, int64_t to) { std::memset(use(from, to), value, to - from); };
    const int64_t first = ceil_div(begin, kChunk);
    const int64_t last = end / kChunk;
    if (first >= last || (value != 0 && value != kGarbage)) return write(begin, end);
    write(begin, first * kChunk);
    write(last * kChunk, end);
    std::fill(stale_.begin() + first, stale_.begin() + last, value == kGarbage);
    if (value == 0) madvise(bytes_ + first * kChunk, (last - first) * kChunk, MADV_DONTNEED);
  }

  const Context* const owner;  // null for pinned memory
  const int64_t size;

 private:
  std::vector<char> stale_;
  std::byte* bytes_;
};

using Allocations = std::map<const std::byte*, std::unique_ptr<Allocation>>;

struct Memory {
  std::mutex mutex;
  Allocations device;
  Allocations pinned;
  std::byte* next_address = nullptr;
  int64_t addresses_left = 0;

  // None is handed out twice, so that a use after aclrtFree is always caught.
  std::byte* take_addresses(int64_t size) {
    size = round_up(size, kAlignment) + kAlignment;
    if (size > addresses_left) {
      const int64_t count = std::max(size, int64_t{1} << 30);
      next_address = map_pages(count, PROT_NONE);
      addresses_left = count;
    }
    addresses_left -= size;
    return std::exchange(next_address, next_address + size);
  }

  int64_t free_bytes(int64_t total) const {
    const Context* context = current_context().get();
    for (const auto& [address, allocation] : device) {
      if (allocation->owner == context) total -= round_up(allocation->size, kAlignment);
    }
    return std::max<int64_t>(total, 0);
  }
};

// Never destroyed, since other threads may be at work while the process exits.
Memory& memory() {
  static auto* const instance = new Memory;
  return *instance;
}

int64_t total_bytes() { return number_setting("ASCEND_SIMULATOR_MEMORY_BYTES", int64_t{4} << 30); }

struct Place {
  Allocation* allocation = nullptr;
  int64_t offset = 0;
};

Place place_of(const Allocations& allocations, const void* address) {
  auto found = allocations.upper_bound(static_cast<const std::byte*>(address));
  if (found == allocations.begin()) return {};
  --found;
  const int64_t offset = static_cast<const std::byte*>(address) - found->first;
  return offset < found->second->size ? Place{found->second.get(), offset} : Place{};
}

void check_end(const Place& place, int64_t size, const char* name) {
  const int64_t room = place.allocation->size - place.offset;
  REQUIRE(size >= 0 && size <= room, name, " takes ", size, " bytes, but its allocation ends after ", room);
}

Place device_place(const void* address, int64_t size, const char* name) {
  const Place place = place_of(memory().device, address);
  REQUIRE(place.allocation, name, " is not in device memory, or that has been freed");
  REQUIRE(place.allocation->owner == current_context().get(), name, " is on another device");
  check_end(place, size, name);
  return place;
}

}  // namespace

void check_device_range(const void* address, int64_t size, const char* name) {
  const std::lock_guard lock(memory().mutex);
  if (size != 0) device_place(address, size, name);
}

void check_pinned_range(const void* address, int64_t size, const char* name) {
  const std::lock_guard lock(memory().mutex);
  const Place place = place_of(memory().pinned, address);
  REQUIRE(place.allocation, name, " is not pinned memory from aclrtMallocHost, or that has been freed");
  check_end(place, size, name);
}

bool is_device_address(const void* address) {
  const std::lock_guard lock(memory().mutex);
  return place_of(memory().device, address).allocation != nullptr;
}

std::byte* device_bytes(const void* address, int64_t size, const char* name) {
  if (size == 0) return nullptr;
  const std::lock_guard lock(memory().mutex);
  const Place place = device_place(address, size, name);
  return place.allocation->use(place.offset, place.offset + size);
}

void fill_device(const void* address, int64_t size, int value, const char* name) {
  if (size == 0) return;
  const std::lock_guard lock(memory().mutex);
  const Place place = device_place(address, size, name);
  place.allocation->fill(place.offset, place.offset + size, value & 0xff);
}

void free_all(const Context& context) {
  const std::lock_guard lock(memory().mutex);
  std::erase_if(memory().device, [&](const auto& entry) { return entry.second->owner == &context; });
}

EXPORTED aclError aclrtGetMemInfo(aclrtMemAttr kind, size_t* free, size_t* total) {
  return guarded(__func__, ACL_ERROR_INVALID_PARAM, [&] {
    REQUIRE(free && total, "free or total is null");
    if (kind != ACL_HBM_MEM && kind != ACL_DDR_MEM) lacks("kinds of memory but ACL_HBM_MEM and ACL_DDR_MEM");
    const std::lock_guard lock(memory().mutex);
    *total = total_bytes();
    *free = memory().free_bytes(total_bytes());
  });
}

EXPORTED aclError aclrtMalloc(void** address, size_t size, aclrtMemMallocPolicy /*policy*/) {
  return guarded(__func__, ACL_ERROR_INVALID_PARAM, [&] {
    REQUIRE(address && size > 0, "devPtr must not be null, nor size 0");
    const std::lock_guard lock(memory().mutex);
    const size_t free = memory().free_bytes(total_bytes());
    REQUIRE_OR(ACL_ERROR_RT_MEMORY_ALLOCATION, size <= free, "out of memory: ", size,
               " bytes are asked for and ", free, " are free");
    std::byte* start = memory().take_addresses(size);
    memory().device.emplace(start, std::make_unique<Allocation>(current_context().get(), size));
    *address = start;
  });
}

// Like CANN's, it does not wait for work that uses the memory.
EXPORTED aclError aclrtFree(void* address) {
  return guarded(__func__, ACL_ERROR_INVALID_PARAM, [&] {
    const std::lock_guard lock(memory().mutex);
    REQUIRE(device_place(address, 0, "devPtr").offset == 0, "devPtr is not the start of its allocation");
    memory().device.erase(static_cast<std::byte*>(address));
  });
}

EXPORTED aclError aclrtMallocHost(void** address, size_t size) {
  return guarded(__func__, ACL_ERROR_INVALID_PARAM, [&] {
    current_context();
    REQUIRE(address && size > 0, "hostPtr must not be null, nor size 0");
    auto allocation = std::make_unique<Allocation>(nullptr, size);
    std::byte* start = allocation->use(0, size);
    const std::lock_guard lock(memory().mutex);
    memory().pinned.emplace(start, std::move(allocation));
    *address = start;
  });
}

EXPORTED aclError aclrtFreeHost(void* address) {
  return guarded(__func__, ACL_ERROR_INVALID_PARAM, [&] {
    current_context();
    const std::lock_guard lock(memory().mutex);
    REQUIRE(memory().pinned.erase(static_cast<std::byte*>(address)), "hostPtr is not from aclrtMallocHost");
  });
}

}  // namespace moraine::simulator
