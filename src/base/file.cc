#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <memory>

#include "base/error.h"

namespace moraine {
namespace {

void refuse_folder(const std::filesystem::path& path) {
  std::error_code ignored;
  if (is_directory(path, ignored)) throw Error("{} is a folder, not a file", path.string());
}

int open_to_read(const std::filesystem::path& path) {
  refuse_folder(path);
  return open(path.c_str(), O_RDONLY | O_CLOEXEC);
}

}  // namespace

File::File(const std::filesystem::path& path) : File(path, open_to_read(path)) {}

File::File(std::filesystem::path path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {
  if (descriptor_ < 0) throw Error("cannot open {}: {}", path_.string(), errno_text());
  size_ = lseek(descriptor_, 0, SEEK_END);
}

File::~File() { close(descriptor_); }

FileStamp File::stamp() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) throw Error("cannot read {}: {}", path_.string(), errno_text());
  const auto nanoseconds = [](timespec time) { return time.tv_sec * int64_t{1'000'000'000} + time.tv_nsec; };
  return {status.st_dev, status.st_ino, status.st_size, nanoseconds(status.st_mtim),
          nanoseconds(status.st_ctim)};
}

void File::read(int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = pread(descriptor_, out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw Error("cannot read {}: {}", path_.string(), errno_text());
    if (count == 0) throw Error("{} is truncated: it ends at byte {}", path_.string(), offset);
    offset += count;
    out = out.subspan(count);
  }
}

std::string read_text(const std::filesystem::path& path) {
  refuse_folder(path);
  // A stream would take a failed read for the end of the file.
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "re"), std::fclose);
  if (!file) throw Error("cannot open {}: {}", path.string(), errno_text());
  std::string text;
  std::array<char, 1 << 16> buffer{};
  while (std::feof(file.get()) == 0) {
    text.append(buffer.data(), std::fread(buffer.data(), 1, buffer.size(), file.get()));
    if (std::ferror(file.get()) != 0) throw Error("cannot read {}: {}", path.string(), errno_text());
  }
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    throw Error("{} is UTF-16; save it as UTF-8", path.string());
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

}  // namespace moraine
