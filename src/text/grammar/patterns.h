#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "text/grammar/language.h"

namespace moraine::grammar {

// What a text must and must not be, whatever its length.
struct TextRules {
  std::set<std::string> patterns;
  std::set<std::string> forbidden_patterns;
  std::set<std::string> forbidden_texts;

  // What copying or comparing it costs.
  size_t weight() const;

  auto operator<=>(const TextRules&) const = default;
};

// The languages of a schema's patterns, each made once.
class Patterns {
 public:
  explicit Patterns(Budget& budget) : budget_(budget) {}

  const Language& matches_of(std::string_view pattern);
  const Language& texts_of(const TextRules& rules);

  // Those that fail the pattern in every dialect.
  Language without_matches(const Language& texts, std::string_view pattern);

  bool has_match(std::string_view pattern, std::string_view text);

  Budget& budget() { return budget_; }

 private:
  Budget& budget_;
  std::map<std::string, Language, std::less<>> matches_;
  std::map<TextRules, Language> texts_;
};

}  // namespace moraine::grammar
