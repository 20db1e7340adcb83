#include "base/disk.h"

#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

namespace moraine {

bool is_in_memory(const std::filesystem::path& path) {
  struct statfs system{};
  return statfs(path.c_str(), &system) == 0 && (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC);
}

int64_t free_disk_bytes(const std::filesystem::path& folder) {
  std::error_code absent;
  const std::filesystem::space_info room = space(folder, absent);
  return absent ? 0 : static_cast<int64_t>(room.available);
}

std::optional<std::filesystem::path> find_scratch_folder(int64_t bytes) {
  for (const char* folder :
       std::array<const char*, 4>{std::getenv("TMPDIR"), "/var/tmp", "/tmp", std::getenv("HOME")}) {
    if (folder != nullptr && access(folder, W_OK | X_OK) == 0 && !is_in_memory(folder) &&
        free_disk_bytes(folder) >= bytes) {
      return folder;
    }
  }
  return std::nullopt;
}

}  // namespace moraine
