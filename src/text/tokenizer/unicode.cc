#include "text/tokenizer/unicode.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <string>

#include "text/tokenizer/utf8.h"

namespace moraine::tokenization {
namespace {

struct UnicodeTable {
  std::string_view name;
  std::string_view ranges;  // in hexadecimal: "41-5A 5F"
};

constexpr auto kUnicodeTables = std::to_array<UnicodeTable>({
#include "text/tokenizer/unicode_tables.inc"
});

struct CaseChange {
  char32_t from;
  char32_t to;
};

constexpr auto kLowercase = std::to_array<CaseChange>({
#include "text/tokenizer/lowercase_table.inc"
});

bool starts_with_space(std::string_view text) {
  static const CharClass spaces(*unicode_property("White_Space"));
  return !text.empty() && spaces.contains(first_code_point(text).value);
}

std::string loose_name(std::string_view name) {
  std::string loose;
  for (const unsigned char c : name) {
    if (c != ' ' && c != '-' && c != '_') loose += static_cast<char>(std::tolower(c));
  }
  return loose;
}

void append_ranges(std::string_view ranges, CharSet& chars) {
  for (size_t at = 0; at < ranges.size(); ++at) {
    const bool ends_range = at > 0 && ranges[at - 1] == '-';
    uint32_t code_point = 0;
    at = std::from_chars(&ranges[at], ranges.data() + ranges.size(), code_point, 16).ptr - ranges.data();
    if (!ends_range) chars.push_back({code_point, code_point});
    chars.back().last = code_point;
  }
}

}  // namespace

std::optional<CharSet> unicode_property(std::string_view name) {
  const std::string wanted = loose_name(name);
  const bool is_major_category = wanted.size() == 1 && wanted.find_first_of("lmnpszc") == 0;
  CharSet chars;
  for (const UnicodeTable& table : kUnicodeTables) {
    const std::string known = loose_name(table.name);
    if (is_major_category ? known.size() == 2 && known.starts_with(wanted) : known == wanted) {
      append_ranges(table.ranges, chars);
    }
  }
  return chars.empty() ? std::nullopt : std::optional(grammar::normalized(chars));
}

CharClass::CharClass(const CharSet& chars) : ranges_(grammar::normalized(chars)) {
  for (char32_t code_point = 0; code_point < latin1_.size(); ++code_point) {
    latin1_[code_point] = search(code_point);
  }
}

bool CharClass::search(char32_t code_point) const {
  const auto range = std::ranges::lower_bound(ranges_, code_point, {}, &CharRange::last);
  return range != ranges_.end() && range->first <= code_point;
}

const CharSet& word_chars() {
  static const CharSet words = [] {
    CharSet chars;
    for (const char* name : {"Alphabetic", "M", "Nd", "Pc"}) {
      std::ranges::copy(*unicode_property(name), std::back_inserter(chars));
    }
    return grammar::normalized(chars);
  }();
  return words;
}

std::string lowercased(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    const auto [code_point, num_bytes] = first_code_point(text);
    text.remove_prefix(num_bytes);
    if (num_bytes == 1) {
      result +=
          static_cast<char>(code_point >= 'A' && code_point <= 'Z' ? code_point - 'A' + 'a' : code_point);
      continue;
    }
    const auto changes = std::ranges::equal_range(kLowercase, code_point, {}, &CaseChange::from);
    if (changes.empty()) append_code_point(code_point, result);
    for (const CaseChange& change : changes) append_code_point(change.to, result);
  }
  return result;
}

std::string_view without_leading_space(std::string_view text) {
  while (starts_with_space(text)) text.remove_prefix(first_code_point(text).num_bytes);
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty()) {
    const size_t last = previous_character(text, text.size());
    if (!starts_with_space(text.substr(last))) break;
    text = text.substr(0, last);
  }
  return text;
}

}  // namespace moraine::tokenization
