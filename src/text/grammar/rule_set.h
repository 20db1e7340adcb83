#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/regex_syntax.h"

namespace moraine::grammar {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// A context-free grammar: regular expressions that may name each other. The text is that of rule 0.
class RuleSet {
 public:
  // A name gets the next number when it is first met.
  int number_of(const std::string& name);

  bool defines(const std::string& name) const {
    return numbers_.contains(name) && bodies_[numbers_.at(name)];
  }
  void define(const std::string& name, Regex body);

  // An Error names a rule that has none.
  void require_definitions() const;

  int size() const { return static_cast<int>(bodies_.size()); }
  const Regex& body(int rule) const { return *bodies_[rule]; }

 private:
  std::map<std::string, int> numbers_;
  std::vector<std::optional<Regex>> bodies_;
};

}  // namespace moraine::grammar
