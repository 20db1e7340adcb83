#include "text/tokenizer/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace moraine::tokenization {
namespace {

int combining_class(int32_t code_point) { return utf8proc_get_property(code_point)->combining_class; }

// NFD. utf8proc's own orders the marks in quadratic time, which one long run of them turns into minutes.
std::vector<int32_t> decompose(std::string_view text) {
  std::vector<int32_t> code_points;
  code_points.reserve(text.size());
  while (!text.empty()) {
    int32_t code_point = 0;
    text.remove_prefix(
        utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), text.size(), &code_point));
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

void rewrite(Nfc, std::string& text, GrowthLimit) {
  // Nothing below U+0300, whose first byte this is, changes.
  if (std::ranges::all_of(text, [](uint8_t byte) { return byte < 0xCC; })) return;
  std::vector<int32_t> code_points = decompose(text);
  text.clear();
  for (auto begin = code_points.begin(); begin != code_points.end();) {
    // utf8proc 2.8 drops this vowel after a Hangul syllable, so it must not see the two together.
    constexpr int32_t kJungseongOYae = 0x11A7;
    const auto end = std::find(begin + 1, code_points.end(), kJungseongOYae);
    constexpr auto kCompose = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    const auto count = utf8proc_normalize_utf32(&*begin, end - begin, kCompose);
    std::for_each_n(begin, count, [&](int32_t code_point) {
      std::array<uint8_t, 4> bytes{};
      text.append(reinterpret_cast<const char*>(bytes.data()),
                  utf8proc_encode_char(code_point, bytes.data()));
    });
    begin = end;
  }
}

void rewrite(const Prepend& step, std::string& text, GrowthLimit limit) {
  if (!text.empty()) text.insert(0, step.prefix);
  limit.check(text.size());
}

void rewrite(const Replace& step, std::string& text, GrowthLimit limit) {
  text = step.pattern.replace(text, step.content, limit);
}

}  // namespace

std::string Normalizer::normalize(std::string_view text) const {
  std::string result(text);
  const GrowthLimit limit(text.size());
  for (const auto& step : steps) {
    std::visit([&](const auto& known) { rewrite(known, result, limit); }, step);
  }
  return result;
}

}  // namespace moraine::tokenization
