#pragma once

#include <fcntl.h>
#include <unistd.h>

#include "base/mapped_file.h"

namespace moraine::testing {

// Maps a file of which nothing is in memory, unless its file system keeps it there: then the result is null.
inline std::unique_ptr<MappedFile> map_cold(const std::filesystem::path& path) {
  auto file = std::make_unique<File>(path);
  fsync(file->descriptor());
  auto mapped = std::make_unique<MappedFile>(std::move(file));
  mapped->drop_unmapped({0, mapped->file().size()});
  return mapped->is_resident({0, 1}) ? nullptr : std::move(mapped);
}

}  // namespace moraine::testing
