#include "text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "base/utf8.h"
#include "text/jinja/budget.h"
#include "text/tokenizer/utf8.h"

namespace moraine::jinja {
namespace {

utf8proc_category_t category(char32_t code_point) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(code_point));
}

bool is_cased(char32_t code_point) { return is_lower(code_point) || is_upper(code_point); }

const utf8proc_uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

}  // namespace

std::string_view take_first(std::string_view& text) {
  size_t size = 1;
  while (size < text.size() && is_continuation(text[size])) ++size;
  const std::string_view character = text.substr(0, size);
  text.remove_prefix(size);
  return character;
}

std::string_view take_last(std::string_view& text) {
  size_t start = text.size() - 1;
  while (start > 0 && is_continuation(text[start])) --start;
  const std::string_view character = text.substr(start);
  text.remove_suffix(character.size());
  return character;
}

char32_t decode(std::string_view character) {
  utf8proc_int32_t code_point = 0;
  return utf8proc_iterate(bytes_of(character), std::ssize(character), &code_point) < 0 ? U'\uFFFD'
                                                                                       : code_point;
}

std::string encode(char32_t code_point) {
  const auto value = static_cast<utf8proc_int32_t>(code_point);
  if (!utf8proc_codepoint_valid(value)) {
    throw Error("U+{:04X} is not a character", static_cast<uint32_t>(value));
  }
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(value, bytes.data())};
}

int64_t count_characters(std::string_view text) {
  spend_bytes(text.size());
  return tokenization::num_characters(text);
}

std::string_view substring(std::string_view text, int64_t begin, int64_t end) {
  std::string_view rest = text;
  int64_t position = 0;
  for (; position < begin && !rest.empty(); ++position) take_first(rest);
  const std::string_view from_begin = rest;
  for (; position < end && !rest.empty(); ++position) take_first(rest);
  spend_bytes(text.size() - rest.size());
  return from_begin.substr(0, from_begin.size() - rest.size());
}

size_t first_offset(std::string_view text, std::string_view needle) {
  if (needle.empty()) return 0;
  if (needle.size() > text.size()) return std::string_view::npos;
  // string_view::find is quadratic at worst.
  const auto* found =
      static_cast<const char*>(memmem(text.data(), text.size(), needle.data(), needle.size()));
  spend_bytes(found == nullptr ? text.size() : found - text.data() + needle.size());
  return found == nullptr ? std::string_view::npos : found - text.data();
}

size_t last_offset(std::string_view text, std::string_view needle) {
  for (size_t end = text.size() + 1; end-- > needle.size();) {
    const size_t start = end - needle.size();
    if (!needle.empty() && text[start] != needle.front()) continue;
    spend_bytes(needle.size());
    if (text.substr(start, needle.size()) == needle) {
      spend_bytes(text.size() - start);
      return start;
    }
  }
  spend_bytes(text.size());
  return std::string_view::npos;
}

bool is_space(char32_t code_point) {
  return is_line_break(code_point) || code_point == '\t' || code_point == 0x1F ||
         category(code_point) == UTF8PROC_CATEGORY_ZS;
}

bool is_line_break(char32_t code_point) {
  return std::u32string_view(U"\n\v\f\r\x1C\x1D\x1E\x85\u2028\u2029").find(code_point) !=
         std::string_view::npos;
}

bool is_letter(char32_t code_point) {
  return category(code_point) >= UTF8PROC_CATEGORY_LU && category(code_point) <= UTF8PROC_CATEGORY_LO;
}

bool is_digit(char32_t code_point) { return category(code_point) == UTF8PROC_CATEGORY_ND; }

bool is_alphanumeric(char32_t code_point) {
  return is_letter(code_point) ||
         (category(code_point) >= UTF8PROC_CATEGORY_ND && category(code_point) <= UTF8PROC_CATEGORY_NO);
}

bool is_lower(char32_t code_point) { return category(code_point) == UTF8PROC_CATEGORY_LL; }

bool is_upper(char32_t code_point) { return category(code_point) == UTF8PROC_CATEGORY_LU; }

bool is_printable(char32_t code_point) {
  // The separators and the controls come last among the categories.
  return code_point == ' ' ||
         (category(code_point) != UTF8PROC_CATEGORY_CN && category(code_point) < UTF8PROC_CATEGORY_ZS);
}

std::string_view strip_left(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_space(decode(take_first(rest))); text = rest) {
    spend(1);
  }
  return text;
}

std::string_view strip_right(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_space(decode(take_last(rest))); text = rest) {
    spend(1);
  }
  return text;
}

std::string to_lower(std::string_view text) {
  std::string out;
  bool after_cased = false;
  while (!text.empty()) {
    const char32_t code_point = decode(take_first(text));
    if (code_point == U'İ') {
      append(out, "i\u0307");
    } else if (code_point == U'Σ' && after_cased && (text.empty() || !is_cased(decode(text)))) {
      append(out, "ς");
    } else {
      append(out, encode(utf8proc_tolower(static_cast<utf8proc_int32_t>(code_point))));
    }
    after_cased = is_cased(code_point);
  }
  return out;
}

std::string to_upper(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const char32_t code_point = decode(take_first(text));
    // Folding spells out the letters that have no capital of their own, such as ß and the ligatures.
    std::array<utf8proc_int32_t, 4> letters = {static_cast<utf8proc_int32_t>(code_point)};
    const utf8proc_ssize_t count =
        is_lower(code_point)
            ? utf8proc_decompose_char(letters[0], letters.data(), letters.size(), UTF8PROC_CASEFOLD, nullptr)
            : 1;
    for (utf8proc_ssize_t i = 0; i < count; ++i) append(out, encode(utf8proc_toupper(letters.at(i))));
  }
  return out;
}

std::string capitalize(std::string_view text) {
  if (text.empty()) return "";
  const std::string_view first = take_first(text);
  return to_upper(first) + to_lower(text);
}

std::string replace(std::string_view text, std::string_view from, std::string_view to, int64_t limit) {
  std::string out;
  for (; limit != 0; --limit) {
    const size_t offset = first_offset(text, from);
    if (offset == std::string_view::npos) break;
    append(out, text.substr(0, offset));
    append(out, to);
    text.remove_prefix(offset + from.size());
    if (!from.empty()) continue;
    if (text.empty()) break;
    append(out, take_first(text));
  }
  append(out, text);
  return out;
}

std::string pad(std::string_view text, int64_t before, int64_t after, std::string_view fill) {
  std::string out;
  append_repeated(out, fill, before);
  append(out, text);
  append_repeated(out, fill, after);
  return out;
}

std::string escape_html(std::string_view text) {
  std::string out = replace(text, "&", "&amp;");
  out = replace(out, "<", "&lt;");
  out = replace(out, ">", "&gt;");
  out = replace(out, "'", "&#39;");
  return replace(out, "\"", "&#34;");
}

}  // namespace moraine::jinja
