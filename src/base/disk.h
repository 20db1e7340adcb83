#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

// Where large files can go.
namespace moraine {

// Whether the files there are memory themselves, as on a tmpfs.
bool is_in_memory(const std::filesystem::path& path);

// For this user; 0 if there is no such folder.
int64_t free_disk_bytes(const std::filesystem::path& folder);

// The first of $TMPDIR, /var/tmp, /tmp and $HOME that is on a disk and can take so much.
std::optional<std::filesystem::path> find_scratch_folder(int64_t bytes);

inline constexpr const char* kScratchFolders = "$TMPDIR, /var/tmp, /tmp or $HOME";

}  // namespace moraine
