#include "text/grammar/regex.h"

#include <algorithm>
#include <ranges>

#include "text/grammar/regex_syntax.h"

namespace moraine::grammar {
namespace {

enum class Anchoring { none, start, both };

// Thompson's automaton of a regular expression, and the subset construction over it.
class Positions {
 public:
  Positions(const Regex& regex, Anchoring anchoring, Budget& budget) : budget_(budget) {
    add({});  // kMatched
    start_ = build(regex, anchoring == Anchoring::both ? add({Kind::text_end, {kMatched}}) : kMatched);
    if (anchoring == Anchoring::none) {
      const int skip = add({Kind::chars, {}, &every_char()});
      start_ = add({Kind::choice, {start_, skip}});
      positions_[skip].next = {start_};
    }
    visited_at_.resize(positions_.size());
  }

  Language language() {
    using Key = std::pair<bool, Set>;  // whether this is the start of the text
    return Language::explore(Key(true, closure({start_}, true, false)), budget_,
                             [&](const Key& key, auto move) {
                               const auto& [is_start, set] = key;
                               if (set == Set{kMatched}) {
                                 for (const CharRange& chars : every_char()) move(chars, Key(false, set));
                                 return true;
                               }
                               const std::vector<char32_t> cuts = cuts_of(set);
                               for (size_t i = 1; i < cuts.size(); ++i) {
                                 const Set next = closure(after(set, cuts[i - 1]), false, false);
                                 if (!next.empty()) move({cuts[i - 1], cuts[i] - 1}, Key(false, next));
                               }
                               return closure(set, is_start, true) == Set{kMatched};
                             });
  }

 private:
  using Kind = Regex::Kind;
  using Set = std::vector<int>;
  static constexpr int kMatched = 0;

  struct Position {
    Kind kind = Kind::choice;
    Set next;
    const CharSet* chars = nullptr;
  };

  int add(Position position) {
    constexpr size_t kStepsPerPosition = 16;
    budget_.spend(kStepsPerPosition);
    positions_.push_back(std::move(position));
    return static_cast<int>(positions_.size()) - 1;
  }

  int build(const Regex& regex, int next) {
    budget_.spend(1);
    switch (regex.kind) {
      case Kind::sequence:
        for (const Regex& part : std::views::reverse(regex.parts)) next = build(part, next);
        return next;
      case Kind::choice: {
        Set starts;
        starts.reserve(regex.parts.size());
        for (const Regex& part : regex.parts) starts.push_back(build(part, next));
        return add({Kind::choice, starts});
      }
      case Kind::repeat: return build_repeat(regex, next);
      case Kind::ahead:
      case Kind::not_ahead: throw Error("a look-ahead is supported only right after a leading ^");
      default: return add({regex.kind, {next}, &regex.chars});
    }
  }

  int build_repeat(const Regex& regex, int end) {
    int start = end;
    if (regex.max == kUnbounded) {
      start = add({});
      const int body = build(regex.parts[0], start);
      positions_[start].next = {body, end};
    } else {
      for (int i = regex.min; i < regex.max; ++i) {
        start = add({Kind::choice, {build(regex.parts[0], start), end}});
      }
    }
    for (int i = 0; i < regex.min; ++i) start = build(regex.parts[0], start);
    return start;
  }

  // The positions that wait for a character or for the end. After a match, nothing else matters.
  Set closure(Set open, bool is_start, bool is_end) {
    ++visit_;
    Set waiting;
    while (!open.empty()) {
      const int at = open.back();
      open.pop_back();
      budget_.spend(1);
      if (at == kMatched) return {kMatched};
      if (std::exchange(visited_at_[at], visit_) == visit_) continue;
      const auto& [kind, next, chars] = positions_[at];
      if (kind == Kind::chars || (kind == Kind::text_end && !is_end)) {
        waiting.push_back(at);
      } else if (kind != Kind::text_start || is_start) {
        open.insert(open.end(), next.begin(), next.end());
      }
    }
    std::ranges::sort(waiting);
    return waiting;
  }

  // Between two of these, all characters lead the same way.
  std::vector<char32_t> cuts_of(const Set& set) {
    std::vector<char32_t> cuts;
    for (const int at : set) {
      if (positions_[at].kind != Kind::chars) continue;
      budget_.spend(positions_[at].chars->size());
      for (const auto [first, last] : *positions_[at].chars) cuts.insert(cuts.end(), {first, last + 1});
    }
    std::ranges::sort(cuts);
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
    return cuts;
  }

  Set after(const Set& set, char32_t next_char) {
    budget_.spend(set.size());
    Set moved;
    for (const int at : set) {
      const auto& [kind, next, chars] = positions_[at];
      if (kind != Kind::chars) continue;
      const auto range = std::ranges::lower_bound(*chars, next_char, {}, &CharRange::last);
      if (range != chars->end() && range->first <= next_char) moved.push_back(next[0]);
    }
    return moved;
  }

  Budget& budget_;
  std::vector<Position> positions_;
  int start_ = 0;
  std::vector<int> visited_at_;
  int visit_ = 0;
};

// Look-aheads at the start of the text, which Zod and Pydantic write, are conditions on all of it.
std::vector<Regex> take_conditions(Regex& regex, Anchoring anchoring) {
  if (regex.parts.size() > 1) return {};
  std::vector<Regex>& parts = regex.parts[0].parts;
  const bool has_anchor = !parts.empty() && parts[0].kind == Regex::Kind::text_start;
  if (!has_anchor && anchoring == Anchoring::none) return {};
  const auto first = parts.begin() + (has_anchor ? 1 : 0);
  const auto last = std::find_if(first, parts.end(), [](const Regex& part) {
    return part.kind != Regex::Kind::ahead && part.kind != Regex::Kind::not_ahead;
  });
  std::vector<Regex> conditions(first, last);
  parts.erase(first, last);
  return conditions;
}

Language matches(std::string_view pattern, Anchoring anchoring, Budget& budget) try {
  constexpr size_t kStepsPerByte = 32;
  budget.spend(kStepsPerByte * pattern.size());
  Regex regex = parse_regex(pattern);
  const std::vector<Regex> conditions = take_conditions(regex, anchoring);
  Language language = Positions(regex, anchoring, budget).language();
  for (const Regex& condition : conditions) {
    const Language ahead = Positions(condition.parts[0], Anchoring::start, budget).language();
    language = (condition.kind == Regex::Kind::ahead ? intersection : difference)(language, ahead, budget);
  }
  return language;
} catch (const Error& error) {
  throw Error("the \"pattern\" /{:.100}/: {}", pattern, error.what());
}

}  // namespace

Language whole_matches(std::string_view pattern, Budget& budget) {
  return matches(pattern, Anchoring::both, budget);
}

Language texts_with_match(std::string_view pattern, Budget& budget) {
  return matches(pattern, Anchoring::none, budget);
}

}  // namespace moraine::grammar
