#pragma once

#include <filesystem>
#include <string_view>

#include "base/error.h"

namespace moraine {

// A clone made without Git LFS holds a few lines of text in place of each large file.
inline void refuse_lfs_pointer(std::string_view first_bytes, const std::filesystem::path& file) {
  if (!first_bytes.starts_with("version https://git-lfs")) return;
  throw Error("{} is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder",
              file.string());
}

}  // namespace moraine
