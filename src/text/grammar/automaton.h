#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <exception>
#include <memory>
#include <span>
#include <vector>

#include "text/grammar/grammar.h"

namespace moraine::grammar {

// A grammar as a deterministic automaton over bytes, whose states are made when they are first reached.
//
// A state is a set of places in the grammar. Each place has a set of callers to return to, which are places
// again. Paths that meet share one place, so an ambiguous grammar does not multiply them at each level.
class Automaton {
 public:
  using State = int;
  static constexpr State kDead = 0;  // the empty set

  explicit Automaton(std::shared_ptr<const Grammar> grammar);

  State start() { return settle({{grammar_->start, 0, kDead}}); }

  State next(State state, uint8_t byte) {
    const State known = moves_[state * kNumBytes + byte];
    return known != kUnknown ? known : find_next(state, byte);
  }
  State next(State state, std::string_view bytes);

  // By the edges that take a token as such.
  std::vector<Token> named_tokens(State state) const;
  State next(State state, Token token, std::string_view bytes);

  bool can_end(State state) const { return state != kDead && sets_[state].front().node == Grammar::kEnd; }

  bool has_mark(State state, Mark mark) const;

  // The same state as `state` is in `other`. Or one of `num_shares`, which together take what it takes.
  State adopt(const Automaton& other, State state, size_t share = 0, size_t num_shares = 1);

  size_t num_places(State state) const { return sets_[state].size(); }

  // From now on, this is thrown if making states takes more steps than `num_steps`.
  struct OutOfSteps : std::exception {};
  void limit_steps(int64_t num_steps) { steps_left_ = num_steps; }
  int64_t steps_left() const { return steps_left_; }

  size_t num_bytes() const { return num_bytes_; }
  const std::shared_ptr<const Grammar>& grammar() const { return grammar_; }

 private:
  static constexpr size_t kNumBytes = 256;
  static constexpr State kUnknown = -1;

  struct Place {
    Node node;
    int counter;
    State callers;

    auto operator<=>(const Place&) const = default;
    friend size_t hash_value(const Place& place) {
      return boost::hash_value(std::tie(place.node, place.counter, place.callers));
    }
  };
  using Places = std::vector<Place>;

  State find_next(State state, uint8_t byte);
  State settle(Places open);
  void follow(const Place& place, const Edge& edge, Places& open);
  State merged(Places places);
  State number_of(Places places);
  void spend(size_t num_steps);

  std::shared_ptr<const Grammar> grammar_;
  std::vector<Places> sets_;  // each sorted, and after the sets of its callers
  boost::unordered_flat_map<Places, State> numbers_;
  std::vector<State> moves_;
  size_t num_bytes_ = 0;
  int64_t steps_left_ = INT64_MAX;
};

}  // namespace moraine::grammar
