#include "engine/weights/packed_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "base/disk.h"
#include "base/error.h"
#include "base/file_writing.h"
#include "base/log.h"
#include "base/numbers.h"

namespace moraine {
namespace {

// A cgroup cannot take back pages that have yet to be written.
constexpr int64_t kUnwrittenBytes = 8 * PackedWeights::kWindowBytes;

// Whether it could. If not, errno says why.
bool write_window(int descriptor, int64_t offset, std::span<const std::byte> window) {
  if (!write_all(descriptor, window, offset)) return false;
  sync_file_range(descriptor, offset, std::ssize(window), SYNC_FILE_RANGE_WRITE);
  // Waiting takes the news of a failed write, which fsync() would then not have.
  return offset < kUnwrittenBytes ||
         sync_file_range(descriptor, offset - kUnwrittenBytes, PackedWeights::kWindowBytes,
                         SYNC_FILE_RANGE_WAIT_BEFORE) == 0 ||
         errno == ENOSYS;
}

}  // namespace

void write_packed_file(const PackedWeights& weights, const File& file, const std::filesystem::path& folder,
                       const PackedWeights::Sink& observe) {
  const auto refuse = [&](const std::string& cause) {
    throw Error(
        "cannot write {} of packed weights in {}: {}; make room, or give --weight-cache-dir another folder",
        format_bytes(weights.least_bytes), folder.string(), cause);
  };
  if (const int64_t room = free_disk_bytes(folder); room < weights.least_bytes) {
    refuse(fmt::format("its disk has {} free", format_bytes(room)));
  }
  const int descriptor = file.descriptor();
  if (weights.least_bytes > 0 && fallocate(descriptor, 0, 0, weights.least_bytes) != 0 &&
      errno != EOPNOTSUPP) {
    refuse(errno_text());
  }
  weights.write([&](int64_t offset, std::span<const std::byte> window) {
    if (observe) observe(offset, window);
    if (!write_window(descriptor, offset, window)) refuse(errno_text());
  });
  if (fsync(descriptor) != 0) refuse(errno_text());
}

std::unique_ptr<const File> ScratchWeightFiles::open(const PackedWeights& weights) {
  const std::optional<std::filesystem::path> folder = find_scratch_folder(weights.least_bytes);
  if (!folder) {
    throw Error(
        "the weights do not fit in memory, and no disk has room for a file of {} in {}; give "
        "--weight-cache-dir a folder that has, or choose smaller weights: `moraine inspect` says which fit",
        format_bytes(weights.least_bytes), kScratchFolders);
  }
  std::string name = *folder / "moraine-weights-XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  const File file(name, descriptor);
  unlink(name.c_str());
  log_info(
      "writing {} of packed weights to a temporary file in {}, which goes when moraine ends; "
      "--weight-cache-dir keeps them for the next start",
      format_bytes(weights.least_bytes), folder->string());
  write_packed_file(weights, file, *folder);
  return std::make_unique<File>(name, fcntl(file.descriptor(), F_DUPFD_CLOEXEC, 0));
}

}  // namespace moraine
