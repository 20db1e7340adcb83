#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

namespace moraine::cuda {

// Memory that is not cleared: on the current GPU, or pinned on the host so that copies need no waiting.
// Neither may be taken or given back during a capture.
class Memory {
 public:
  static constexpr int kAlignment = 256;

  Memory() = default;

  // `purpose` names the memory in the Error if there is not enough.
  static Memory on_gpu(int64_t bytes, std::string_view purpose);
  static Memory pinned(int64_t bytes, std::string_view purpose);

  template <typename T = std::byte>
  T* data() const {
    return static_cast<T*>(data_.get());
  }
  int64_t bytes() const { return bytes_; }

 private:
  std::shared_ptr<void> data_;
  int64_t bytes_ = 0;
};

}  // namespace moraine::cuda
