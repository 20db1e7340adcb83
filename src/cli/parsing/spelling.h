#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

// Words of a command line that mean nothing here. Any of them may be a key, which no message may repeat.
namespace moraine::cli {

// Unlike "-" and "-1". A word processor's dash counts.
bool looks_like_flag(std::string_view word);

// The one of `names` that `word` is a slip for or the start of, whatever dashes they begin with.
std::optional<std::string> closest_name(std::string_view word, std::span<const std::string> names);

// Names the flag without its value, or else only its `place`, such as "argument 3", and suggests one of
// `flags`, or what takes the place of one of llama.cpp's.
std::string describe_unknown_flag(std::string_view word, std::string_view place,
                                  std::span<const std::string> flags);

}  // namespace moraine::cli
