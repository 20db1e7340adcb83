#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/utf8.h"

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

struct CodePoint {
  char32_t value;
  size_t num_bytes;
};

// `text` is UTF-8, and not empty.
inline CodePoint first_code_point(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const auto num_bytes = static_cast<size_t>(std::countl_one(lead));
  char32_t value = lead & (0x7F >> num_bytes);
  for (size_t i = 1; i < num_bytes; ++i) value = value << 6 | (text[i] & 0x3F);
  return {value, num_bytes};
}

void append_code_point(char32_t code_point, std::string& text);

// Where the character starts that ends at `position`, which is not 0. `text` is UTF-8.
inline size_t previous_character(std::string_view text, size_t position) {
  do {
    --position;
  } while (is_continuation(text[position]));
  return position;
}

}  // namespace moraine::tokenization
