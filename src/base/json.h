#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "base/json_fwd.h"

// Costs seconds to compile: headers include json_fwd.h instead.
namespace moraine {

inline constexpr int kMaxJsonDepth = 128;

// Throws an Error that starts with `source` and says where the text goes wrong.
Json parse_json(std::string_view text, std::string_view source);

Json read_json(const std::filesystem::path& path);  // of a checkpoint; NaN and Infinity become strings

// On one line unless `indent` is given. Bytes that are not UTF-8 become U+FFFD.
std::string to_text(const Json& json, int indent = -1);

}  // namespace moraine
