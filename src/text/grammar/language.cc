#include "text/grammar/language.h"

#include <utf8proc.h>

#include <algorithm>
#include <utility>

namespace moraine::grammar {
namespace {

constexpr int kNowhere = -1;

// The characters from the first of `chars` on for which the state has one target, which may be nowhere.
Language::Move first_move(const Language::State& state, CharRange chars) {
  const auto move =
      std::ranges::lower_bound(state.moves, chars.first, {}, [](const auto& one) { return one.chars.last; });
  if (move == state.moves.end()) return {chars, kNowhere};
  const bool is_inside = move->chars.first <= chars.first;
  chars.last = std::min<char32_t>(chars.last, is_inside ? move->chars.last : move->chars.first - 1);
  return {chars, is_inside ? move->target : kNowhere};
}

// Follows `a`, and `b` for as long as it has a move.
Language side_by_side(const Language& a, const Language& b, bool wants_b, Budget& budget) {
  if (a.is_empty()) return a;
  using Pair = std::pair<int, int>;
  const Language::State outside;
  return Language::explore(Pair(0, b.is_empty() ? kNowhere : 0), budget, [&](Pair at, const auto& move) {
    const Language::State& in_b = at.second == kNowhere ? outside : b.states[at.second];
    budget.spend(a.states[at.first].moves.size() + in_b.moves.size());
    for (auto [chars, target] : a.states[at.first].moves) {
      while (chars.first <= chars.last) {
        const Language::Move other = first_move(in_b, chars);
        if (other.target != kNowhere || !wants_b) move(other.chars, Pair(target, other.target));
        chars.first = other.chars.last + 1;
      }
    }
    return a.states[at.first].accepts && in_b.accepts == wants_b;
  });
}

}  // namespace

const CharSet& every_char() {
  static const CharSet all = {{0, 0xD7FF}, {0xE000, 0x10FFFF}};
  return all;
}

CharSet complement(const CharSet& set) {
  CharSet sorted = set;
  std::ranges::sort(sorted, {}, &CharRange::first);
  CharSet rest;
  for (auto [first, last] : every_char()) {
    for (const CharRange& taken : sorted) {
      if (taken.first > last) break;
      if (taken.first > first) rest.push_back({first, taken.first - 1});
      first = std::max<char32_t>(first, taken.last + 1);
    }
    if (first <= last) rest.push_back({first, last});
  }
  return rest;
}

CharSet normalized(const CharSet& set) { return complement(complement(set)); }

std::u32string code_points(std::string_view utf8) {
  std::u32string text;
  while (!utf8.empty()) {
    utf8proc_int32_t code_point = 0;
    const auto num_bytes = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(utf8.data()),
                                            std::ssize(utf8), &code_point);
    if (num_bytes < 0) throw Error("it is not valid UTF-8");
    text += static_cast<char32_t>(code_point);
    utf8.remove_prefix(num_bytes);
  }
  return text;
}

Language Language::of_all_texts(int min_length, Budget& budget) {
  return explore(0, budget, [&](int length, const auto& move) {
    for (const CharRange& chars : every_char()) move(chars, std::min(length + 1, min_length));
    return length == min_length;
  });
}

Language Language::of_texts(std::span<const std::string> texts, Budget& budget) {
  if (texts.empty()) return {};
  std::vector<std::string_view> sorted(texts.begin(), texts.end());
  std::ranges::sort(sorted);
  Language tree;
  tree.states.resize(1);
  for (const std::string_view text : sorted) {
    budget.spend(text.size() + 1);
    size_t at = 0;
    for (const char32_t one : code_points(text)) {
      if (tree.states[at].moves.empty() || tree.states[at].moves.back().chars.first != one) {
        tree.states[at].moves.push_back({{one, one}, static_cast<int>(tree.states.size())});
        tree.states.emplace_back();
      }
      at = tree.states[at].moves.back().target;
    }
    tree.states[at].accepts = true;
  }
  return tree;
}

bool Language::contains(std::u32string_view text) const {
  if (is_empty()) return false;
  int state = 0;
  for (const char32_t one : text) {
    state = first_move(states[state], {one, one}).target;
    if (state == kNowhere) return false;
  }
  return states[state].accepts;
}

std::optional<int> Language::next(int state, char32_t one) const {
  const int target = first_move(states[state], {one, one}).target;
  return target == kNowhere ? std::nullopt : std::optional(target);
}

bool Language::takes_all_from(int state) const {
  const auto loops_on = [&](const Move& move, CharRange chars) {
    return move.target == state && move.chars == chars;
  };
  return states[state].accepts && std::ranges::equal(states[state].moves, every_char(), loops_on);
}

std::vector<int> Language::distances() const {
  std::vector<std::vector<int>> sources(states.size());
  std::vector<int> distances(states.size(), kNowhere);
  std::vector<int> reached;
  for (int state = 0; state < std::ssize(states); ++state) {
    for (const Move& move : states[state].moves) sources[move.target].push_back(state);
    if (!states[state].accepts) continue;
    distances[state] = 0;
    reached.push_back(state);
  }
  for (size_t i = 0; i < reached.size(); ++i) {
    for (const int source : sources[reached[i]]) {
      if (distances[source] != kNowhere) continue;
      distances[source] = distances[reached[i]] + 1;
      reached.push_back(source);
    }
  }
  return distances;
}

// All states can be reached from the first, so if that one goes, all do.
void Language::drop_dead_ends() {
  std::vector<int> numbers = distances();
  int num_kept = 0;
  for (int& number : numbers) number = number == kNowhere ? kNowhere : num_kept++;
  std::vector<State> kept(num_kept);
  for (size_t state = 0; state < states.size(); ++state) {
    if (numbers[state] == kNowhere) continue;
    for (Move& move : states[state].moves) move.target = numbers[move.target];
    std::erase_if(states[state].moves, [](const Move& move) { return move.target == kNowhere; });
    kept[numbers[state]] = std::move(states[state]);
  }
  states = std::move(kept);
}

Language intersection(const Language& a, const Language& b, Budget& budget) {
  return side_by_side(a, b, true, budget);
}

Language difference(const Language& a, const Language& b, Budget& budget) {
  return side_by_side(a, b, false, budget);
}

}  // namespace moraine::grammar
