#include "text/grammar/notation.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "base/json.h"
#include "base/utf8.h"
#include "text/grammar/regex.h"
#include "text/output/arguments.h"

namespace moraine::grammar {
namespace {

constexpr std::string_view kNotInBareKeys = " \t\r\n:,{}[]<\"";

std::string as_pattern(std::string_view text) {
  std::string pattern;
  for (const char byte : text) {
    if (std::string_view(R"(\^$.|?*+()[]{})").find(byte) != std::string_view::npos) pattern += '\\';
    pattern += byte;
  }
  return pattern;
}

}  // namespace

Language Notation::forbidden_strings(Budget& budget) const {
  return forbidden_.empty() ? Language() : texts_with_match(as_pattern(forbidden_), budget);
}

Language Notation::safe_strings(Budget& budget) const {
  constexpr size_t kMaxChars = 6;
  size_t size = 0;
  for (size_t num_chars = 0; size < forbidden_.size(); ++size) {
    if (!is_continuation(forbidden_[size]) && ++num_chars > kMaxChars) break;
  }
  const Language unsafe = Notation(is_json_, forbidden_.substr(0, size)).forbidden_strings(budget);
  return difference(Language::of_all_texts(0, budget), unsafe, budget);
}

Language Notation::free_keys(Budget& budget) const {
  return is_json_ ? Language::of_all_texts(0, budget)
                  : whole_matches("[^" + as_pattern(kNotInBareKeys) + "]+", budget);
}

std::string Notation::spell_key(const std::string& key) const {
  if (is_json_) return json_escaped(key);
  return !key.empty() && key.find_first_of(kNotInBareKeys) == std::string::npos ? key : spell_value(key);
}

std::string Notation::spell_value(const Json& value) const {
  if (is_json_ || (!value.is_string() && !value.is_structured())) return to_text(value);
  if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    if (text.find(quote()) == std::string::npos) return fmt::format("{0}{1}{0}", quote(), text);
    throw Error("this model's format cannot spell {:.100}", to_text(value));
  }
  std::vector<std::string> items;
  for (const auto& [key, item] : value.items()) {
    items.push_back((value.is_object() ? spell_key(key) + ":" : "") + spell_value(item));
  }
  return value.is_object() ? fmt::format("{{{}}}", fmt::join(items, ","))
                           : fmt::format("[{}]", fmt::join(items, ","));
}

// As Jinja's dictsort, which disregards case.
void Notation::put_in_order(std::vector<ObjectShape::Property>& properties) const {
  if (is_json_) return;
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  std::ranges::sort(properties, [&](const ObjectShape::Property& a, const ObjectShape::Property& b) {
    return std::ranges::lexicographical_compare(a.name, b.name, {}, lower, lower);
  });
}

}  // namespace moraine::grammar
