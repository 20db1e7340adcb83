#include "base/pages.h"

#include <sys/mman.h>

#include "base/error.h"
#include "base/numbers.h"

namespace moraine {

Pages::Pages(int64_t bytes, std::string_view purpose, Access access)
    : bytes_(bytes),
      mapped_bytes_(bytes + kHugeBytes),
      mapping_(mmap(nullptr, mapped_bytes_, access == Access::none ? PROT_NONE : PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
  if (mapping_ == MAP_FAILED) {
    throw Error("not enough memory for {} ({}): {}", purpose, format_bytes(bytes), errno_text());
  }
  const auto address = reinterpret_cast<uintptr_t>(mapping_);
  data_ = static_cast<std::byte*>(mapping_) + (round_up(address, kHugeBytes) - address);
  madvise(data_, bytes, MADV_HUGEPAGE);
}

Pages::~Pages() {
  if (mapping_ != nullptr) munmap(mapping_, mapped_bytes_);
}

// Another thread may be given the addresses that this frees, so only the margins are unmapped.
void Pages::move_to(std::byte* address) && {
  if (mremap(data_, bytes_, bytes_, MREMAP_MAYMOVE | MREMAP_FIXED, address) == MAP_FAILED) {
    throw Error("cannot move {} of memory: {}", format_bytes(bytes_), errno_text());
  }
  const int64_t margin = data_ - static_cast<std::byte*>(mapping_);
  if (margin > 0) munmap(mapping_, margin);
  munmap(data_ + bytes_, kHugeBytes - margin);
  mapping_ = nullptr;
}

}  // namespace moraine
