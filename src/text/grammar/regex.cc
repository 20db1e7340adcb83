#include "text/grammar/regex.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <set>
#include <utility>

#include "text/grammar/regex_syntax.h"

namespace moraine::grammar {
namespace {

enum class Anchoring { none, start, both };

// The look-aheads that a path through a pattern has passed, and how far each has come since.
class Watches {
 public:
  using Id = int;
  static constexpr Id kNone = 0;

  explicit Watches(Budget& budget) : budget_(budget) { id_of({}); }

  // A number for what the rest of the text must be.
  int add_condition(Language rest) {
    conditions_.push_back(std::move(rest));
    return static_cast<int>(conditions_.size()) - 1;
  }

  // These two give nothing once a condition has failed.
  std::optional<Id> with(Id id, int condition) {
    if (conditions_[condition].is_empty()) return std::nullopt;
    Set watches = *sets_[id];
    watches.emplace(condition, 0);
    return id_of(std::move(watches));
  }

  std::optional<Id> after(Id id, char32_t next) {
    if (id == kNone) return id;
    Set moved;
    for (const auto& [condition, state] : *sets_[id]) {
      const std::optional<int> target = conditions_[condition].next(state, next);
      if (!target) return std::nullopt;
      moved.emplace(condition, *target);
    }
    return id_of(std::move(moved));
  }

  bool may_end(Id id) const {
    return std::ranges::all_of(*sets_[id], [this](Watch watch) { return state_of(watch).accepts; });
  }

  void add_cuts(Id id, std::vector<char32_t>& cuts) {
    for (const Watch& watch : *sets_[id]) {
      budget_.spend(state_of(watch).moves.size());
      for (const auto& [chars, target] : state_of(watch).moves) {
        cuts.insert(cuts.end(), {chars.first, chars.last + 1});
      }
    }
  }

 private:
  using Watch = std::pair<int, int>;  // a condition, and a state of it
  using Set = std::set<Watch>;

  const Language::State& state_of(Watch watch) const { return conditions_[watch.first].states[watch.second]; }

  Id id_of(Set watches) {
    constexpr size_t kStepsPerWatch = 4;
    budget_.spend(kStepsPerWatch * watches.size());
    std::erase_if(watches,
                  [this](Watch watch) { return conditions_[watch.first].takes_all_from(watch.second); });
    const auto [entry, is_new] = ids_.try_emplace(std::move(watches), sets_.size());
    if (is_new) sets_.push_back(&entry->first);
    return entry->second;
  }

  Budget& budget_;
  std::vector<Language> conditions_;
  std::map<Set, Id> ids_;
  std::vector<const Set*> sets_;
};

// Thompson's automaton of a regular expression, and the subset construction over it.
class Positions {
 public:
  Positions(const Regex& regex, Anchoring anchoring, Budget& budget) : budget_(budget), watches_(budget) {
    add({Kind::chars, {kMatched}, &every_char()});
    start_ = build(regex, anchoring == Anchoring::both ? add({Kind::text_end, {kMatched}}) : kMatched);
    if (anchoring == Anchoring::none) {
      const int skip = add({Kind::chars, {}, &every_char()});
      start_ = add({Kind::choice, {start_, skip}});
      positions_[skip].next = {start_};
    }
    visited_at_.resize(positions_.size());
  }

  // A look-ahead may begin after the start of the text.
  Language language(bool is_at_start = true) {
    using Key = std::pair<bool, Paths>;  // whether this is the start of the text
    const auto describe = [&](const Key& key, auto move) {
      const auto& [is_start, paths] = key;
      const std::vector<char32_t> cuts = cuts_of(paths);
      for (size_t i = 1; i < cuts.size(); ++i) {
        const Paths next = closure(after(paths, cuts[i - 1]), false, false);
        if (!next.empty()) move({cuts[i - 1], cuts[i] - 1}, Key(false, next));
      }
      return std::ranges::any_of(closure(paths, is_start, true), [this](Path path) {
        return path.position == kMatched && watches_.may_end(path.watches);
      });
    };
    return Language::explore(Key(is_at_start, closure({{start_}}, is_at_start, false)), budget_, describe);
  }

 private:
  using Kind = Regex::Kind;
  static constexpr int kMatched = 0;

  struct Position {
    Kind kind = Kind::choice;
    std::vector<int> next;
    const CharSet* chars = nullptr;
    const Regex* look_ahead = nullptr;
  };

  struct Path {
    int position;
    Watches::Id watches = Watches::kNone;

    auto operator<=>(const Path&) const = default;
  };
  using Paths = std::vector<Path>;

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
        std::vector<int> starts;
        starts.reserve(regex.parts.size());
        for (const Regex& part : regex.parts) starts.push_back(build(part, next));
        return add({Kind::choice, starts});
      }
      case Kind::repeat: return build_repeat(regex, next);
      case Kind::ahead:
      case Kind::not_ahead: return add({Kind::ahead, {next}, nullptr, &regex});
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

  int condition_of(const Regex& look_ahead, bool is_start) {
    if (const auto known = conditions_.find({&look_ahead, is_start}); known != conditions_.end()) {
      return known->second;
    }
    Language rest = Positions(look_ahead.parts[0], Anchoring::start, budget_).language(is_start);
    if (look_ahead.kind == Kind::not_ahead) {
      rest = difference(Language::of_all_texts(0, budget_), rest, budget_);
    }
    return conditions_[{&look_ahead, is_start}] = watches_.add_condition(std::move(rest));
  }

  // The paths that wait for a character or for the end. After a sure match, nothing else matters.
  Paths closure(Paths open, bool is_start, bool is_end) {
    ++visit_;
    std::set<Path> visited;  // of those with watches, which are few
    Paths waiting;
    while (!open.empty()) {
      const Path path = open.back();
      open.pop_back();
      budget_.spend(1);
      if (path == Path{kMatched}) return {path};
      const bool is_new = path.watches == Watches::kNone
                              ? std::exchange(visited_at_[path.position], visit_) != visit_
                              : visited.insert(path).second;
      if (!is_new) continue;
      const auto& [kind, next, chars, look_ahead] = positions_[path.position];
      if (kind == Kind::chars || (kind == Kind::text_end && !is_end)) {
        waiting.push_back(path);
      } else if (kind == Kind::ahead) {
        const std::optional<Watches::Id> watches =
            watches_.with(path.watches, condition_of(*look_ahead, is_start));
        if (watches) open.push_back({next[0], *watches});
      } else if (kind != Kind::text_start || is_start) {
        for (const int position : next) open.push_back({position, path.watches});
      }
    }
    std::ranges::sort(waiting);
    return waiting;
  }

  // Between two of these, all characters lead the same way.
  std::vector<char32_t> cuts_of(const Paths& paths) {
    std::vector<char32_t> cuts;
    for (const auto [at, watches] : paths) {
      if (positions_[at].kind != Kind::chars) continue;
      budget_.spend(positions_[at].chars->size());
      for (const auto [first, last] : *positions_[at].chars) cuts.insert(cuts.end(), {first, last + 1});
      watches_.add_cuts(watches, cuts);
    }
    std::ranges::sort(cuts);
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
    return cuts;
  }

  Paths after(const Paths& paths, char32_t next_char) {
    budget_.spend(paths.size());
    Paths moved;
    for (const auto [at, watches] : paths) {
      const Position& position = positions_[at];
      if (position.kind != Kind::chars) continue;
      const auto range = std::ranges::lower_bound(*position.chars, next_char, {}, &CharRange::last);
      if (range == position.chars->end() || range->first > next_char) continue;
      if (const std::optional<Watches::Id> next = watches_.after(watches, next_char)) {
        moved.push_back({position.next[0], *next});
      }
    }
    return moved;
  }

  Budget& budget_;
  Watches watches_;
  std::map<std::pair<const Regex*, bool>, int> conditions_;
  std::vector<Position> positions_;
  int start_ = 0;
  std::vector<int> visited_at_;
  int visit_ = 0;
};

Language matches(std::string_view pattern, Anchoring anchoring, Budget& budget) try {
  constexpr size_t kStepsPerByte = 32;
  budget.spend(kStepsPerByte * pattern.size());
  const Regex regex = parse_regex(pattern, budget);
  return Positions(regex, anchoring, budget).language();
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
