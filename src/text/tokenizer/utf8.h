#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace moraine::tokenization {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

struct Utf8Character {
  enum class Form { whole, unfinished, broken };

  Form form;
  size_t num_bytes;  // if it is not whole, those that one U+FFFD stands for ("maximal subpart")
};

// The character that `bytes` starts with. `bytes` is not empty.
Utf8Character first_character(std::string_view bytes);

// How many bytes at the start of `bytes` are whole characters.
size_t valid_utf8_bytes(std::string_view bytes);

inline bool is_utf8(std::string_view bytes) { return valid_utf8_bytes(bytes) == bytes.size(); }

int64_t num_characters(std::string_view text);

}  // namespace moraine::tokenization
