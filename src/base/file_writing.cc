#include "base/file_writing.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace moraine {

bool write_all(int descriptor, std::span<const std::byte> bytes, std::optional<int64_t> offset) {
  for (int64_t done = 0; done < std::ssize(bytes);) {
    const std::span rest = bytes.subspan(done);
    const ssize_t count = offset ? pwrite(descriptor, rest.data(), rest.size(), *offset + done)
                                 : write(descriptor, rest.data(), rest.size());
    if (count < 0 && errno != EINTR) return false;
    done += std::max<ssize_t>(count, 0);
  }
  return true;
}

bool is_own_file(const std::filesystem::path& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 && is_own_file(status);
}

bool is_own_file(const struct stat& status) { return S_ISREG(status.st_mode) && status.st_uid == geteuid(); }

std::error_code make_private_folder(const std::filesystem::path& path) {
  std::error_code error;
  if (create_directories(path, error)) permissions(path, std::filesystem::perms::owner_all, error);
  return error;
}

}  // namespace moraine
