#include "text/tokenizer/normal_forms.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "text/tokenizer/unicode.h"
#include "text/tokenizer/utf8.h"

namespace moraine::tokenization {
namespace {

struct NormalForm {
  CharClass unstable;  // what the form may replace, move, or join to the character before it
  CharClass bases;     // the others that it may take apart, or join one of those to
  int decomposition = UTF8PROC_DECOMPOSE;
  bool composes = false;
};

int combining_class(int32_t code_point) { return utf8proc_get_property(code_point)->combining_class; }

// utf8proc's own orders the marks in quadratic time, which one long run of them turns into minutes.
std::vector<int32_t> decompose(std::string_view text, int decomposition) {
  std::vector<int32_t> code_points;
  code_points.reserve(text.size());
  while (!text.empty()) {
    const auto [code_point, num_bytes] = first_code_point(text);
    text.remove_prefix(num_bytes);
    std::array<int32_t, 18> parts{};  // Unicode has no longer decomposition
    const auto count = utf8proc_decompose_char(code_point, parts.data(), parts.size(),
                                               static_cast<utf8proc_option_t>(decomposition), nullptr);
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

void append_in_form(const NormalForm& form, std::string_view characters, std::string& text) {
  std::vector<int32_t> code_points = decompose(characters, form.decomposition);
  if (form.composes) {
    constexpr auto kCompose = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    code_points.resize(utf8proc_normalize_utf32(code_points.data(), std::ssize(code_points), kCompose));
  }
  for (const int32_t code_point : code_points) append_code_point(code_point, text);
}

// utf8proc sees only each run of characters that may change, and their base. Its Unicode is newer, but what
// becomes of a character is fixed for good in the version that brings it.
void put_in_form(const NormalForm& form, std::string& text) {
  const std::string_view given = text;
  const auto end_of_run = [&](size_t at, bool is_unstable) {
    while (at < given.size()) {
      const auto [code_point, num_bytes] = first_code_point(given.substr(at));
      if (form.unstable.contains(code_point) != is_unstable) break;
      at += num_bytes;
    }
    return at;
  };
  std::string result;
  size_t done = 0;
  for (size_t begin = 0; (begin = end_of_run(done, false)) < given.size();) {
    const size_t end = end_of_run(begin, true);
    const size_t before = begin == 0 ? 0 : previous_character(given, begin);
    if (form.bases.contains(first_code_point(given.substr(before)).value)) begin = before;
    result += given.substr(done, begin - done);
    append_in_form(form, given.substr(begin, end - begin), result);
    done = end;
  }
  if (done > 0) text = std::move(result.append(given.substr(done)));
}

}  // namespace

void to_nfc(std::string& text) {
  static const NormalForm form{.unstable = CharClass(*unicode_property("NFC_Unstable")),
                               .bases = CharClass(*unicode_property("NFC_Base")),
                               .composes = true};
  put_in_form(form, text);
}

void to_nfd(std::string& text) {
  static const NormalForm form{CharClass(*unicode_property("NFD_Unstable")), CharClass(CharSet())};
  put_in_form(form, text);
}

void to_nfkd(std::string& text) {
  static const NormalForm form{CharClass(*unicode_property("NFKD_Unstable")), CharClass(CharSet()),
                               UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT};
  put_in_form(form, text);
}

}  // namespace moraine::tokenization
