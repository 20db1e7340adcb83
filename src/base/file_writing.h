#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <system_error>

// Writing files, and keeping them apart from other users'.
namespace moraine {

// At `offset`, or else where the descriptor stands. If it returns false, errno says why.
bool write_all(int descriptor, std::span<const std::byte> bytes, std::optional<int64_t> offset = {});

// Whether it is a regular file of this user. A link is not followed.
bool is_own_file(const std::filesystem::path& path);
bool is_own_file(const struct stat& status);

// For its owner alone. One that is there already is left as it is.
std::error_code make_private_folder(const std::filesystem::path& path);

}  // namespace moraine
