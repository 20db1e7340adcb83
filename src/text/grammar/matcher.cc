#include "text/grammar/matcher.h"

#include <algorithm>
#include <map>

#include "text/grammar/token_index.h"

namespace moraine::grammar {
namespace {

// Counters and nesting make new states without end, so what is remembered has a bound.
constexpr size_t kMaxRememberedBytes = 4 << 20;
constexpr size_t kMaxRememberedMasks = 64;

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

TokenMask Matcher::allowed() const {
  auto& masks = memory_->masks;
  if (const auto known = masks.find(state_); known != masks.end()) return known->second;
  if (masks.size() == kMaxRememberedMasks) masks.clear();

  Automaton& automaton = memory_->automaton;
  automaton.limit_steps(kMaxMaskSteps);
  TokenMask mask = memory_->index.taken_by(automaton, state_);
  for (const auto& [token, text] : memory_->extra_tokens) {
    if (automaton.next(state_, text) != Automaton::kDead) mask.add(token);
  }
  for (const Token token : automaton.named_tokens(state_)) mask.add(token);
  return masks[state_] = std::move(mask);
}

bool Matcher::can_end() const { return memory_->automaton.can_end(state_); }

std::optional<Matcher> Matcher::after(Token token) const {
  Automaton& automaton = memory_->automaton;
  automaton.limit_steps(INT64_MAX);
  const ExtraTokens& extras = memory_->extra_tokens;
  const auto extra = std::ranges::find(extras, token, &ExtraTokens::value_type::first);
  const Automaton::State next =
      automaton.next(state_, token, extra != extras.end() ? extra->second : memory_->index.text(token));
  if (next == Automaton::kDead) return std::nullopt;
  if (automaton.num_bytes() <= memory_->max_bytes) return Matcher(memory_, next);

  std::shared_ptr<Memory> fresh = memory_->successor.lock();
  if (!fresh) {
    fresh = std::make_shared<Memory>(Memory{Automaton(automaton.grammar()), memory_->index, extras});
  }
  memory_->successor = fresh;
  const size_t bytes_before = fresh->automaton.num_bytes();
  fresh->automaton.limit_steps(INT64_MAX);
  const Automaton::State adopted = fresh->automaton.adopt(automaton, next);
  fresh->max_bytes += fresh->automaton.num_bytes() - bytes_before;
  return Matcher(fresh, adopted);
}

}  // namespace moraine::grammar
