#include "base/pages.h"

#include <sys/mman.h>

#include "base/error.h"
#include "base/numbers.h"

namespace moraine {

constexpr size_t kHugePageBytes = size_t{2} << 20;

Pages::Pages(int64_t bytes, std::string_view purpose)
    : mapped_bytes_(bytes + kHugePageBytes),
      mapping_(mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
  if (mapping_ == MAP_FAILED) {
    throw Error("not enough memory for {} ({}): {}", purpose, format_bytes(bytes), errno_text());
  }
  const auto address = reinterpret_cast<uintptr_t>(mapping_);
  data_ = static_cast<std::byte*>(mapping_) + (round_up(address, kHugePageBytes) - address);
  madvise(data_, bytes, MADV_HUGEPAGE);
}

Pages::~Pages() { munmap(mapping_, mapped_bytes_); }

}  // namespace moraine
