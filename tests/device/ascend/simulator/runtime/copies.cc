#include <cstring>

#include "device/ascend/simulator/runtime/handles.h"
#include "device/ascend/simulator/runtime/memory.h"
#include "device/ascend/simulator/runtime/stream.h"

namespace moraine::simulator {
namespace {

struct Transfer {
  void* target;
  const void* source;
  int64_t size;
  aclrtMemcpyKind kind;
  bool is_async;

  bool to_device() const { return kind != ACL_MEMCPY_DEVICE_TO_HOST; }
  bool from_device() const { return kind != ACL_MEMCPY_HOST_TO_DEVICE; }

  void check_side(const void* address, bool on_device, const char* name) const {
    if (on_device) return check_device_range(address, size, name);
    REQUIRE(address && !is_device_address(address), name, " is not host memory, as the kind of copy says");
    if (is_async) check_pinned_range(address, size, name);
  }

  void check() const {
    if (!among(kind, {ACL_MEMCPY_HOST_TO_DEVICE, ACL_MEMCPY_DEVICE_TO_HOST, ACL_MEMCPY_DEVICE_TO_DEVICE})) {
      lacks("this kind of copy");
    }
    check_side(target, to_device(), "dst");
    check_side(source, from_device(), "src");
    const int64_t distance = static_cast<const std::byte*>(source) - static_cast<const std::byte*>(target);
    REQUIRE(std::abs(distance) >= size, "dst overlaps src");
  }

  bool operator()() const {
    check();
    std::memcpy(to_device() ? device_bytes(target, size, "dst") : target,
                from_device() ? device_bytes(source, size, "src") : source, size);
    return true;
  }
};

}  // namespace

// It does not wait for any stream.
EXPORTED aclError aclrtMemcpy(void* target, size_t room, const void* source, size_t size,
                              aclrtMemcpyKind kind) {
  return guarded(__func__, ACL_ERROR_RT_PARAM_INVALID, [&] {
    current_context();
    REQUIRE_OR(ACL_ERROR_RT_CAPTURE_MODE_NOT_SUPPORT, !Handles<Stream>::find(&Stream::forbids_unsafe_calls),
               "the mode of a capture that is under way forbids synchronous copies");
    REQUIRE(size <= room, "count exceeds destMax");
    if (size > 0) Transfer{target, source, static_cast<int64_t>(size), kind, false}();
  });
}

EXPORTED aclError aclrtMemcpyAsync(void* target, size_t room, const void* source, size_t size,
                                   aclrtMemcpyKind kind, aclrtStream stream) {
  return guarded(__func__, ACL_ERROR_RT_PARAM_INVALID, [&] {
    const auto queue = Stream::of(stream);
    REQUIRE(size <= room, "count exceeds destMax");
    if (size == 0) return;
    REQUIRE((reinterpret_cast<uintptr_t>(target) | reinterpret_cast<uintptr_t>(source)) % 64 == 0,
            "both addresses must be aligned to 64 bytes");
    const Transfer transfer{target, source, static_cast<int64_t>(size), kind, true};
    transfer.check();
    queue->submit({"aclrtMemcpyAsync", transfer});
  });
}

EXPORTED aclError aclrtMemsetAsync(void* address, size_t room, int32_t value, size_t size,
                                   aclrtStream stream) {
  return guarded(__func__, ACL_ERROR_RT_PARAM_INVALID, [&] {
    const auto queue = Stream::of(stream);
    REQUIRE(size <= room, "count exceeds maxCount");
    check_device_range(address, size, "devPtr");
    const auto fill = [=] {
      fill_device(address, size, value, "devPtr");
      return true;
    };
    queue->submit({"aclrtMemsetAsync", fill});
  });
}

}  // namespace moraine::simulator
