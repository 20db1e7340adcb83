#include "text/grammar/patterns.h"

#include <vector>

#include "text/grammar/regex.h"

namespace moraine::grammar {

size_t TextRules::weight() const {
  size_t num_steps = 0;
  for (const std::set<std::string>* texts : {&patterns, &forbidden_patterns, &forbidden_texts}) {
    for (const std::string& text : *texts) num_steps += 1 + text.size() / kBytesPerStep;
  }
  return num_steps;
}

const Language& Patterns::matches_of(std::string_view pattern) {
  if (const auto known = matches_.find(pattern); known != matches_.end()) return known->second;
  return matches_.emplace(pattern, texts_with_match(pattern, budget_)).first->second;
}

const Language& Patterns::texts_of(const TextRules& rules) {
  budget_.spend(rules.weight());
  if (const auto known = texts_.find(rules); known != texts_.end()) return known->second;
  Language texts = Language::of_all_texts(0, budget_);
  for (const std::string& pattern : rules.patterns) texts = intersection(texts, matches_of(pattern), budget_);
  for (const std::string& pattern : rules.forbidden_patterns) texts = without_matches(texts, pattern);
  if (!rules.forbidden_texts.empty()) {
    const std::vector<std::string> forbidden(rules.forbidden_texts.begin(), rules.forbidden_texts.end());
    texts = difference(texts, Language::of_texts(forbidden, budget_), budget_);
  }
  return texts_[rules] = std::move(texts);
}

Language Patterns::without_matches(const Language& texts, std::string_view pattern) {
  // Dialects differ on whether \s and the dot take these, and on whether $ matches before a last line feed.
  constexpr std::string_view kDisputed = R"([\r\x1C-\x1F\x85\u2028\u2029\uFEFF]|\n$)";
  return difference(difference(texts, matches_of(pattern), budget_), matches_of(kDisputed), budget_);
}

bool Patterns::has_match(std::string_view pattern, std::string_view text) {
  budget_.spend(1 + text.size() + pattern.size() / kBytesPerStep);
  return matches_of(pattern).contains(code_points(text));
}

}  // namespace moraine::grammar
