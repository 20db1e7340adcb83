#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace moraine {

// Zeroed memory that costs nothing until it is touched, on huge pages where the system has them: weights
// stream from those half as fast again as from small ones.
class Pages {
 public:
  static constexpr int64_t kHugeBytes = 2 << 20;

  enum class Access { read_write, none };  // the second gives mere addresses, to map something at

  // `purpose` names the memory in the Error if there is not enough.
  Pages(int64_t bytes, std::string_view purpose, Access access = Access::read_write);
  ~Pages();
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;

  std::byte* data() const { return data_; }

  // Puts all its bytes, which are whole huge pages, in the place of what is mapped at `address`, in one move.
  void move_to(std::byte* address) &&;

 private:
  int64_t bytes_;
  size_t mapped_bytes_;
  void* mapping_;
  std::byte* data_;
};

}  // namespace moraine
