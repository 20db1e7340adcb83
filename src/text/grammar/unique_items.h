#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/automaton.h"

namespace moraine::grammar {

// No grammar can keep the items of an array apart, so this follows the output beside the automaton, and
// remembers them. The grammar marks where they start and end, and has one spelling for each. It is cheap to
// copy.
class UniqueItems {
 public:
  // For bytes that the automaton takes from `state`. Nothing if they repeat an item, or leave no other way
  // on.
  std::optional<UniqueItems> after(Automaton& automaton, Automaton::State state,
                                   std::string_view bytes) const;

  // Whether bytes would go along an earlier item. Others can repeat one only after a comma.
  bool may_repeat(std::string_view bytes) const;

  // Makes the result of after() cheap to copy.
  void settle();

 private:
  using Items = std::set<std::string, std::less<>>;

  bool take(Automaton& automaton, Automaton::State& state, uint8_t byte);
  bool ends_item(const Automaton& automaton, Automaton::State state, uint8_t byte) const;
  bool has(std::string_view item) const;
  bool has_one_from(std::string_view start) const;
  bool can_differ(Automaton& automaton, Automaton::State state) const;

  bool is_inside_ = false;
  std::shared_ptr<const Items> settled_;
  std::vector<std::string> latest_;
  std::string item_;  // so far
};

}  // namespace moraine::grammar
