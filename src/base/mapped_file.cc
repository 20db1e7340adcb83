#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/numbers.h"

namespace moraine {
namespace {

int64_t page_bytes() {
  static const int64_t bytes = sysconf(_SC_PAGESIZE);
  return bytes;
}

ByteRange pages_around(ByteRange range) {
  return {range.begin / page_bytes() * page_bytes(), round_up(range.end, page_bytes())};
}

ByteRange pages_within(ByteRange range) {
  return {round_up(range.begin, page_bytes()), range.end / page_bytes() * page_bytes()};
}

}  // namespace

MappedFile::MappedFile(std::unique_ptr<const File> file)
    : file_(std::move(file)),
      stamp_(file_->stamp()),
      addresses_(file_->size(), "mapping the weights", Pages::Access::none) {
  if (mmap(addresses_.data(), file_->size(), PROT_READ, MAP_SHARED | MAP_FIXED, file_->descriptor(), 0) ==
      MAP_FAILED) {
    throw Error("cannot map {}: {}", file_->path().string(), errno_text());
  }
}

void MappedFile::advise(ByteRange range, int advice) const {
  if (range.size() > 0) madvise(addresses_.data() + range.begin, range.size(), advice);
}

void MappedFile::expect(ByteRange range, Reading reading) const {
  advise(pages_within(range), reading == Reading::huge_pages ? MADV_HUGEPAGE : MADV_RANDOM);
}

// One call reads no more than the disk's largest request or its read-ahead, which is 128 KiB by default. So
// a second round gets what the first was denied.
void MappedFile::fetch(ByteRange range) const {
  const auto [begin, end] = pages_around(range);
  for (const int64_t step : {1 << 20, 128 << 10}) {
    for (int64_t at = begin; at < end; at += step) advise({at, std::min(at + step, end)}, MADV_WILLNEED);
    if (end - begin <= 128 << 10) return;
  }
}

void MappedFile::populate(ByteRange range) const { advise(pages_around(range), MADV_POPULATE_READ); }

bool MappedFile::is_resident(ByteRange range) const {
  std::array<unsigned char, 4096> flags;
  const auto [begin, end] = pages_around(range);
  for (int64_t at = begin; at < end; at += std::ssize(flags) * page_bytes()) {
    const int64_t count = std::min<int64_t>(std::ssize(flags), (end - at) / page_bytes());
    if (mincore(addresses_.data() + at, count * page_bytes(), flags.data()) != 0 ||
        !std::all_of(flags.begin(), flags.begin() + count, [](int flag) { return (flag & 1) != 0; })) {
      return false;
    }
  }
  return true;
}

void MappedFile::mark_cold(ByteRange range) const { advise(pages_within(range), MADV_COLD); }

void MappedFile::hold(ByteRange range) const {
  Pages copy(range.size(), "the weights");
  file_->read(range.begin, {copy.data(), static_cast<size_t>(range.size())});
  std::move(copy).move_to(addresses_.data() + range.begin);
}

void MappedFile::drop_unmapped(ByteRange range) const {
  if (range.size() > 0) posix_fadvise(file_->descriptor(), range.begin, range.size(), POSIX_FADV_DONTNEED);
}

// Removing the file's name moves its time of change, and does no harm.
bool MappedFile::has_changed() const {
  const FileStamp now = file_->stamp();
  return now.size != stamp_.size || now.modified_ns != stamp_.modified_ns;
}

}  // namespace moraine
