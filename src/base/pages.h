#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace moraine {

// Zeroed memory that costs nothing until it is touched, on huge pages where the system has them: weights
// stream from those half as fast again as from small ones.
class Pages {
 public:
  // `purpose` names the memory in the Error if there is not enough.
  Pages(int64_t bytes, std::string_view purpose);
  ~Pages();
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;

  std::byte* data() const { return data_; }

 private:
  size_t mapped_bytes_;
  void* mapping_;
  std::byte* data_;
};

}  // namespace moraine
