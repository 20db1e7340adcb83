#include "base/file.h"

#include <fcntl.h>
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

}  // namespace

File::File(std::filesystem::path path) : path_(std::move(path)) {
  refuse_folder(path_);
  descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) throw Error("cannot open {}: {}", path_.string(), errno_text());
  size_ = lseek(descriptor_, 0, SEEK_END);
}

File::~File() { close(descriptor_); }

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
