#include "text/grammar/automaton.h"

#include <algorithm>
#include <boost/unordered/unordered_flat_set.hpp>
#include <map>

namespace moraine::grammar {

Automaton::Automaton(std::shared_ptr<const Grammar> grammar) : grammar_(std::move(grammar)) { number_of({}); }

Automaton::State Automaton::next(State state, std::string_view bytes) {
  for (const uint8_t byte : bytes) state = next(state, byte);
  return state;
}

std::vector<Token> Automaton::named_tokens(State state) const {
  std::vector<Token> tokens;
  for (const Place& place : sets_[state]) {
    for (const Edge& edge : grammar_->edges(place.node)) {
      if (edge.kind == Edge::Kind::token) tokens.push_back(edge.argument);
    }
  }
  return tokens;
}

Automaton::State Automaton::next(State state, Token token, std::string_view bytes) {
  Places moved;
  for (const auto [node, counter, callers] : sets_[state]) {
    for (const Edge& edge : grammar_->edges(node)) {
      if (edge.kind == Edge::Kind::token && edge.argument == token) {
        moved.push_back({edge.next, counter, callers});
      }
    }
  }
  if (!moved.empty()) return settle(std::move(moved));
  return bytes.empty() ? kDead : next(state, bytes);
}

bool Automaton::has_mark(State state, Mark mark) const {
  return std::ranges::any_of(sets_[state],
                             [&](const Place& place) { return grammar_->mark(place.node) == mark; });
}

Automaton::State Automaton::adopt(const Automaton& other, State state, size_t share, size_t num_shares) {
  Places adopted;
  for (size_t i = share; i < other.sets_[state].size(); i += num_shares) {
    adopted.push_back(other.sets_[state][i]);
  }

  std::map<State, State> own = {{kDead, kDead}};  // by the other's number, so callers come first
  std::vector<const Places*> open = {&adopted};
  while (!open.empty()) {
    const Places& places = *open.back();
    open.pop_back();
    for (const Place& place : places) {
      if (own.try_emplace(place.callers).second) open.push_back(&other.sets_[place.callers]);
    }
  }
  const auto renumbered = [&](Places places) {
    for (Place& place : places) place.callers = own.at(place.callers);
    return number_of(std::move(places));
  };
  for (auto& [theirs, ours] : own) ours = renumbered(other.sets_[theirs]);
  return renumbered(std::move(adopted));
}

// Also notes the result for the neighbouring bytes that no edge tells from this one.
Automaton::State Automaton::find_next(State state, uint8_t byte) {
  int first = 0;
  int last = UINT8_MAX;
  Places moved;
  for (const auto [node, counter, callers] : sets_[state]) {
    for (const Edge& edge : grammar_->edges(node)) {
      if (edge.kind != Edge::Kind::bytes) continue;
      if (edge.last < byte) {
        first = std::max(first, edge.last + 1);
      } else if (edge.first > byte) {
        last = std::min(last, edge.first - 1);
      } else {
        first = std::max<int>(first, edge.first);
        last = std::min<int>(last, edge.last);
        moved.push_back({edge.next, counter, callers});
      }
    }
  }
  spend(sets_[state].size());
  const State target = moved.empty() ? kDead : settle(std::move(moved));
  std::fill_n(&moves_[state * kNumBytes + first], last - first + 1, target);
  return target;
}

// Follows all edges that take nothing, to the places that wait for the text.
Automaton::State Automaton::settle(Places open) {
  boost::unordered_flat_set<Place> seen;
  Places waiting;
  while (!open.empty()) {
    const Place place = open.back();
    open.pop_back();
    spend(2);
    if (!seen.insert(place).second) continue;
    if (place.node == Grammar::kReturn) {
      open.insert(open.end(), sets_[place.callers].begin(), sets_[place.callers].end());
    }
    bool waits = place.node == Grammar::kEnd || grammar_->mark(place.node) != Mark::none;
    for (const Edge& edge : grammar_->edges(place.node)) {
      waits |= edge.kind == Edge::Kind::bytes || edge.kind == Edge::Kind::token;
      follow(place, edge, open);
    }
    if (waits) waiting.push_back(place);
  }
  return merged(std::move(waiting));
}

void Automaton::follow(const Place& place, const Edge& edge, Places& open) {
  const auto go_on = [&](int counter) { open.push_back({edge.next, counter, place.callers}); };
  switch (edge.kind) {
    case Edge::Kind::bytes:
    case Edge::Kind::token: break;
    case Edge::Kind::empty: go_on(place.counter); break;
    case Edge::Kind::call: {
      // A rule that ends by calling itself is a loop, and piles up no callers.
      const bool is_last = edge.next == Grammar::kReturn;
      open.push_back({edge.argument, 0,
                      is_last ? place.callers : number_of({{edge.next, place.counter, place.callers}})});
      break;
    }
    case Edge::Kind::count:
      if (place.counter < edge.argument) go_on(place.counter + 1);
      break;
    case Edge::Kind::tally: go_on(std::min(place.counter + 1, edge.argument)); break;
    case Edge::Kind::leave:
      if (place.counter >= edge.argument) go_on(0);
      break;
  }
}

// Makes one of the places that differ only in their callers.
Automaton::State Automaton::merged(Places places) {
  std::ranges::sort(places);
  Places distinct;
  for (auto first = places.begin(); first != places.end();) {
    const auto last = std::find_if(first, places.end(), [&](const Place& other) {
      return other.node != first->node || other.counter != first->counter;
    });
    distinct.push_back(*first);
    if (last - first > 1) {
      Places callers;
      for (; first != last; ++first) std::ranges::copy(sets_[first->callers], std::back_inserter(callers));
      distinct.back().callers = number_of(std::move(callers));
    }
    first = last;
  }
  return number_of(std::move(distinct));
}

Automaton::State Automaton::number_of(Places places) {
  constexpr size_t kStepsPerState = 32;
  spend(places.size());
  std::ranges::sort(places);
  places.erase(std::unique(places.begin(), places.end()), places.end());
  if (const auto known = numbers_.find(places); known != numbers_.end()) return known->second;
  spend(kStepsPerState);
  moves_.resize(moves_.size() + kNumBytes, kUnknown);
  num_bytes_ += kNumBytes * sizeof(State) + 2 * places.size() * sizeof(Place);
  sets_.push_back(places);
  return numbers_[std::move(places)] = static_cast<State>(sets_.size()) - 1;
}

void Automaton::spend(size_t num_steps) {
  steps_left_ -= static_cast<int64_t>(num_steps);
  if (steps_left_ < 0) throw OutOfSteps();
}

}  // namespace moraine::grammar
