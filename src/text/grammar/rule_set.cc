#include "text/grammar/rule_set.h"

namespace moraine::grammar {

int RuleSet::number_of(const std::string& name) {
  const auto [entry, is_new] = numbers_.try_emplace(name, size());
  if (is_new) bodies_.emplace_back();
  return entry->second;
}

void RuleSet::define(const std::string& name, Regex body) {
  const int rule = number_of(name);
  bodies_[rule] = std::move(body);
}

void RuleSet::require_definitions() const {
  for (const auto& [name, rule] : numbers_) {
    if (!bodies_[rule]) throw Error("{:.100} is not defined", name);
  }
}

}  // namespace moraine::grammar
