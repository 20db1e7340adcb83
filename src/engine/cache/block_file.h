#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <system_error>
#include <vector>

#include "base/file.h"

// A block on disk: the line "moraine block 1", a checksum, the number of shards and the size of each as
// 64-bit integers, and the shards. The checksum covers the file's name too.
namespace moraine {

using Shards = std::vector<std::vector<std::byte>>;  // by tensor rank

int64_t block_file_bytes(const Shards& shards);

// For its owner alone. One that is there already is left as it is, and one that fails is removed.
std::error_code write_block_file(const std::filesystem::path& path, const Shards& shards);

// None if it is damaged, or of another version.
std::optional<Shards> read_block_file(const File& file);

}  // namespace moraine
