#include "text/tokenizer/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "text/tokenizer/unicode.h"
#include "text/tokenizer/utf8.h"

namespace moraine::tokenization {
namespace {

int combining_class(int32_t code_point) { return utf8proc_get_property(code_point)->combining_class; }

// NFD. utf8proc's own orders the marks in quadratic time, which one long run of them turns into minutes.
std::vector<int32_t> decompose(std::string_view text) {
  std::vector<int32_t> code_points;
  code_points.reserve(text.size());
  while (!text.empty()) {
    const auto [code_point, num_bytes] = first_code_point(text);
    text.remove_prefix(num_bytes);
    std::array<int32_t, 4> parts{};  // Unicode has no longer canonical decomposition
    const auto count =
        utf8proc_decompose_char(code_point, parts.data(), parts.size(), UTF8PROC_DECOMPOSE, nullptr);
    code_points.insert(code_points.end(), parts.begin(), parts.begin() + count);
  }
  for (auto marks = code_points.begin(); marks != code_points.end();) {
    marks = std::find_if(marks, code_points.end(), combining_class);
    const auto end = std::find_if_not(marks, code_points.end(), combining_class);
    std::ranges::stable_sort(marks, end, {}, combining_class);
    marks = end;
  }
  return code_points;
}

void append_composed(std::string_view characters, std::string& text) {
  std::vector<int32_t> code_points = decompose(characters);
  constexpr auto kCompose = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  code_points.resize(utf8proc_normalize_utf32(code_points.data(), std::ssize(code_points), kCompose));
  for (const int32_t code_point : code_points) {
    std::array<uint8_t, 4> bytes{};
    text.append(reinterpret_cast<const char*>(bytes.data()), utf8proc_encode_char(code_point, bytes.data()));
  }
}

// utf8proc sees only each run of characters that may change, and their base. Its Unicode is newer, but what
// becomes of a character is fixed for good in the version that brings it.
void rewrite(Nfc, std::string& text, GrowthLimit, Searcher&) {
  static const CharClass unstable(*unicode_property("NFC_Unstable"));
  static const CharClass bases(*unicode_property("NFC_Base"));
  const std::string_view given = text;
  const auto end_of_run = [&](size_t at, bool is_unstable) {
    while (at < given.size()) {
      const auto [code_point, num_bytes] = first_code_point(given.substr(at));
      if (unstable.contains(code_point) != is_unstable) break;
      at += num_bytes;
    }
    return at;
  };
  std::string result;
  size_t done = 0;
  for (size_t begin = 0; (begin = end_of_run(done, false)) < given.size();) {
    const size_t end = end_of_run(begin, true);
    const size_t before = begin == 0 ? 0 : previous_character(given, begin);
    if (bases.contains(first_code_point(given.substr(before)).value)) begin = before;
    result += given.substr(done, begin - done);
    append_composed(given.substr(begin, end - begin), result);
    done = end;
  }
  if (done > 0) text = std::move(result.append(given.substr(done)));
}

void rewrite(const Prepend& step, std::string& text, GrowthLimit limit, Searcher&) {
  if (!text.empty()) text.insert(0, step.prefix);
  limit.check(text.size());
}

void rewrite(const Replace& step, std::string& text, GrowthLimit limit, Searcher& searcher) {
  text = step.pattern.replace(text, step.content, limit, searcher);
}

}  // namespace

std::string Normalizer::normalize(std::string_view text, Searcher& searcher) const {
  std::string result(text);
  const GrowthLimit limit(text.size());
  for (const auto& step : steps) {
    std::visit([&](const auto& known) { rewrite(known, result, limit, searcher); }, step);
  }
  return result;
}

}  // namespace moraine::tokenization
