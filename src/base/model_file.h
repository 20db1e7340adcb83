#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "base/json_fwd.h"

// The text files of a checkpoint, which is not trusted.
namespace moraine {

// Over 600 bytes for each of the 400,000 tensors of a quantised model with a trillion weights.
inline constexpr uintmax_t kMaxModelFileBytes = 256 << 20;

// As read_text(), but refuses what is no regular file, is too long, is UTF-16, or is a Git LFS pointer.
std::string read_model_file(const std::filesystem::path& path);

// Empty if there is no such file.
Json read_object_if_any(const std::filesystem::path& path);

// A clone made without Git LFS holds a few lines of text in place of each large file.
void refuse_lfs_pointer(std::string_view first_bytes, const std::filesystem::path& path);

}  // namespace moraine
