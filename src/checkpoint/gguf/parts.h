#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "base/gguf.h"

// Which files make a model. A split set is named as in "x-00001-of-00003.gguf".
namespace moraine::gguf {

// From any one of them. The first has the metadata. Throws an Error for a part that is missing or foreign.
std::vector<GgufFile> open_parts(const std::filesystem::path& any_part);

// One file of each model. Encoders, draft heads and importance matrices do not count, by their usual names.
std::vector<std::filesystem::path> models_in(const std::filesystem::path& folder);
std::vector<std::filesystem::path> mmproj_files_in(const std::filesystem::path& folder);

}  // namespace moraine::gguf
