#include "text/grammar/matcher.h"

#include <algorithm>
#include <map>

#include "text/grammar/token_index.h"

namespace moraine::grammar {
namespace {

// Counters and nesting make new states without end, so what is remembered has a bound.
constexpr size_t kMaxRememberedBytes = 4 << 20;
constexpr size_t kMaxRememberedMasks = 64;

// Alternatives that are followed together make a state for each combination of theirs. Past this many steps
// they are followed apart, which gives the same mask and remembers nothing.
constexpr int64_t kMaxJointSteps = 1'000'000;
constexpr size_t kMaxShares = 2 * kMaxRivalPatterns;  // a string waits for a character or for its end

// Where an output is that could not be followed any further.
constexpr Automaton::State kLost = Automaton::kDead;

[[noreturn]] void fail_for_ambiguity() {
  throw Error("the grammar is too ambiguous: the next token takes more than {} steps to find", kMaxMaskSteps);
}

}  // namespace

struct Matcher::Memory {
  Automaton automaton;
  const TokenIndex& index;
  ExtraTokens extra_tokens;
  std::map<Automaton::State, TokenMask> masks;
  size_t max_bytes = kMaxRememberedBytes;
  std::weak_ptr<Memory> successor;  // where the copies go once this is full
};

Matcher::Matcher(Grammar grammar, const TokenIndex& index, ExtraTokens extra_tokens)
    : memory_(std::make_shared<Memory>(
          Memory{Automaton(std::make_shared<Grammar>(std::move(grammar))), index, std::move(extra_tokens)})),
      state_(memory_->automaton.start()) {}

TokenMask Matcher::allowed() const try {
  if (state_ == kLost) fail_for_ambiguity();
  TokenMask mask = allowed_by_grammar();
  if (memory_->automaton.grammar()->has_marks()) remove_repeats(mask);
  return mask;
} catch (const Automaton::OutOfSteps&) {
  fail_for_ambiguity();
}

std::string_view Matcher::text_of(Token token) const {
  const ExtraTokens& extras = memory_->extra_tokens;
  const auto extra = std::ranges::find(extras, token, &ExtraTokens::value_type::first);
  return extra != extras.end() ? extra->second : memory_->index.text(token);
}

void Matcher::remove_repeats(TokenMask& mask) const {
  Automaton& automaton = memory_->automaton;
  automaton.limit_steps(automaton.grammar()->max_mask_steps);
  const auto check = [&](Token token) {
    if (mask.has(token) && !items_.after(automaton, state_, text_of(token))) mask.remove(token);
  };
  const auto may_repeat = [&](std::string_view start) {
    return items_.may_repeat(start) && automaton.next(state_, start) != Automaton::kDead;
  };
  if (items_.may_repeat("")) std::ranges::for_each(memory_->index.tokens_along(may_repeat), check);
  std::ranges::for_each(memory_->index.tokens_with_comma(), check);
  for (const auto& [token, text] : memory_->extra_tokens) check(token);
}

TokenMask Matcher::allowed_by_grammar() const {
  auto& masks = memory_->masks;
  if (const auto known = masks.find(state_); known != masks.end()) return known->second;
  if (masks.size() == kMaxRememberedMasks) masks.clear();

  TokenMask mask;
  try {
    memory_->automaton.limit_steps(kMaxJointSteps);
    mask = taken_by(memory_->automaton, state_);
  } catch (const Automaton::OutOfSteps&) {
    mask = taken_by_shares();
  }
  return masks[state_] = std::move(mask);
}

TokenMask Matcher::taken_by(Automaton& automaton, int state) const {
  TokenMask mask = memory_->index.taken_by(automaton, state);
  for (const auto& [token, text] : memory_->extra_tokens) {
    if (automaton.next(state, text) != Automaton::kDead) mask.add(token);
  }
  for (const Token token : automaton.named_tokens(state)) mask.add(token);
  return mask;
}

TokenMask Matcher::taken_by_shares() const {
  const Automaton& whole = memory_->automaton;
  const size_t num_shares = std::min(whole.num_places(state_), kMaxShares);
  int64_t steps_left = whole.grammar()->max_mask_steps;
  const auto taken_by_share = [&](size_t share) {
    Automaton own(whole.grammar());
    own.limit_steps(steps_left);
    TokenMask taken = taken_by(own, own.adopt(whole, state_, share, num_shares));
    steps_left = own.steps_left();
    return taken;
  };
  TokenMask mask = taken_by_share(0);
  for (size_t share = 1; share < num_shares; ++share) mask.add(taken_by_share(share));
  return mask;
}

bool Matcher::can_end() const { return memory_->automaton.can_end(state_); }

std::optional<Matcher> Matcher::after(Token token) const try {
  Automaton& automaton = memory_->automaton;
  automaton.limit_steps(automaton.grammar()->max_mask_steps);
  const Automaton::State next = automaton.next(state_, token, text_of(token));
  if (next == Automaton::kDead) return std::nullopt;
  std::optional<UniqueItems> items =
      automaton.grammar()->has_marks() ? items_.after(automaton, state_, text_of(token)) : items_;
  if (!items) return std::nullopt;
  items->settle();
  if (automaton.num_bytes() <= memory_->max_bytes) return Matcher(memory_, next, *std::move(items));

  std::shared_ptr<Memory> fresh = memory_->successor.lock();
  if (!fresh) {
    fresh = std::make_shared<Memory>(
        Memory{Automaton(automaton.grammar()), memory_->index, memory_->extra_tokens});
  }
  memory_->successor = fresh;
  const size_t bytes_before = fresh->automaton.num_bytes();
  fresh->automaton.limit_steps(INT64_MAX);
  const Automaton::State adopted = fresh->automaton.adopt(automaton, next);
  fresh->max_bytes += fresh->automaton.num_bytes() - bytes_before;
  return Matcher(fresh, adopted, *std::move(items));
} catch (const Automaton::OutOfSteps&) {
  return Matcher(memory_, kLost, {});
}

}  // namespace moraine::grammar
