#include "text/tokenizer/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

namespace moraine::tokenization {

Utf8Character first_character(std::string_view bytes) {
  using enum Utf8Character::Form;
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return {whole, 1};
  if (lead < 0xC2 || lead > 0xF4) return {broken, 1};
  const size_t length = 2 + (lead >= 0xE0) + (lead >= 0xF0);

  // The range of the second byte rules out overlong forms, surrogates and all beyond U+10FFFF.
  uint8_t low = 0x80;
  uint8_t high = 0xBF;
  if (lead == 0xE0) low = 0xA0;
  if (lead == 0xF0) low = 0x90;
  if (lead == 0xED) high = 0x9F;
  if (lead == 0xF4) high = 0x8F;
  for (size_t i = 1; i < length; ++i, low = 0x80, high = 0xBF) {
    if (i == bytes.size()) return {unfinished, i};
    const auto byte = static_cast<uint8_t>(bytes[i]);
    if (byte < low || byte > high) return {broken, i};
  }
  return {whole, length};
}

size_t valid_utf8_bytes(std::string_view bytes) {
  size_t end = 0;
  while (end < bytes.size()) {
    const auto [form, num_bytes] = first_character(bytes.substr(end));
    if (form != Utf8Character::Form::whole) break;
    end += num_bytes;
  }
  return end;
}

void append_code_point(char32_t code_point, std::string& text) {
  std::array<uint8_t, 4> bytes{};
  text.append(reinterpret_cast<const char*>(bytes.data()), utf8proc_encode_char(code_point, bytes.data()));
}

int64_t num_characters(std::string_view text) {
  return std::ssize(text) - std::ranges::count_if(text, is_continuation);
}

}  // namespace moraine::tokenization
