#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "device/ascend/cann/view.h"

namespace moraine::ascend {

class Memory {
 public:
  Memory() = default;

  static Memory on_npu(int64_t bytes);

  // On the host, for copies that are queued.
  static Memory pinned(int64_t bytes);

  std::byte* data() const { return data_.get(); }
  int64_t bytes() const { return bytes_; }

 private:
  Memory(void* data, int64_t bytes, aclError (*free)(void*))
      : data_(static_cast<std::byte*>(data), free), bytes_(bytes) {}

  std::shared_ptr<std::byte> data_;
  int64_t bytes_ = 0;
};

// These return when the bytes have arrived. They do not wait for any stream.
void upload(std::span<const std::byte> from, std::byte* to);
void download(const std::byte* from, std::span<std::byte> to);

// Hands out memory as a stack does. It grows by chunks and gives none back, as captured graphs hold
// addresses.
class Stack {
 public:
  struct Mark {
    size_t chunk = 0;
    int64_t offset = 0;
  };

  // `chunk_bytes` is the least that it takes at a time.
  Stack(Memory (*allocate)(int64_t), int64_t chunk_bytes) : allocate_(allocate), chunk_bytes_(chunk_bytes) {}

  std::byte* push(int64_t bytes);
  View push(aclDataType type, Shape shape);

  Mark top() const { return top_; }
  void pop_to(Mark mark) { top_ = mark; }

 private:
  Memory (*allocate_)(int64_t);
  int64_t chunk_bytes_;
  std::vector<Memory> chunks_;
  Mark top_;
};

}  // namespace moraine::ascend
