#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/limits.h"

namespace moraine::grammar {

struct CharRange {
  char32_t first;
  char32_t last;

  bool operator==(const CharRange&) const = default;
};

using CharSet = std::vector<CharRange>;

// All code points but the surrogates.
const CharSet& every_char();

// These two return sorted ranges that do not touch, without surrogates.
CharSet normalized(const CharSet& set);
CharSet complement(const CharSet& set);

std::u32string code_points(std::string_view utf8);

// A regular set of texts, as a deterministic automaton over code points. It starts in the first state, and
// every state leads to one that accepts, so the empty set has no states.
struct Language {
  struct Move {
    CharRange chars;
    int target;
  };

  struct State {
    std::vector<Move> moves;  // sorted
    bool accepts = false;
  };

  static Language of_all_texts(int min_length, Budget& budget);
  static Language of_texts(std::span<const std::string> texts, Budget& budget);

  // Visits the states that `start` leads to. `describe(key, move)` calls `move(chars, next_key)` for rising
  // ranges, and returns whether the state accepts.
  template <typename Key, typename Describe>
  static Language explore(const Key& start, Budget& budget, const Describe& describe);

  bool is_empty() const { return states.empty(); }
  bool contains(std::u32string_view text) const;
  std::optional<int> next(int state, char32_t one) const;

  // Whether the state accepts, and every character leads back to it.
  bool takes_all_from(int state) const;

  // For each state, the fewest characters to the end of a text.
  std::vector<int> distances() const;

  std::vector<State> states;

 private:
  void drop_dead_ends();
};

Language intersection(const Language& a, const Language& b, Budget& budget);
Language difference(const Language& a, const Language& b, Budget& budget);

template <typename Key, typename Describe>
Language Language::explore(const Key& start, Budget& budget, const Describe& describe) {
  constexpr size_t kStepsPerMove = 8;
  std::map<Key, int> numbers = {{start, 0}};
  std::vector<const Key*> keys = {&numbers.begin()->first};
  Language language;
  while (language.states.size() < keys.size()) {
    if (keys.size() > kMaxLanguageStates) {
      throw Error("it is too complex: one value takes more than {} states", kMaxLanguageStates);
    }
    State state;
    state.accepts = describe(*keys[language.states.size()], [&](CharRange chars, const Key& next) {
      budget.spend(kStepsPerMove);
      const auto [entry, is_new] = numbers.try_emplace(next, keys.size());
      if (is_new) keys.push_back(&entry->first);
      Move* last = state.moves.empty() ? nullptr : &state.moves.back();
      if (last != nullptr && last->target == entry->second && last->chars.last + 1 == chars.first) {
        last->chars.last = chars.last;
      } else {
        state.moves.push_back({chars, entry->second});
      }
    });
    language.states.push_back(std::move(state));
  }
  language.drop_dead_ends();
  return language;
}

}  // namespace moraine::grammar
