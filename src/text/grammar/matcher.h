#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "base/token_mask.h"
#include "text/grammar/unique_items.h"

namespace moraine::grammar {

class TokenIndex;

// How far an output has come in a grammar. It is cheap to copy. Copies share what they have worked out, so
// only one thread at a time may use them.
class Matcher {
 public:
  // Tokens that the index has no text for, such as the special ones in a call's markers.
  using ExtraTokens = std::vector<std::pair<Token, std::string_view>>;

  // At the start. `index` must outlive all copies.
  Matcher(Grammar grammar, const TokenIndex& index, ExtraTokens extra_tokens = {});

  // The tokens after which the output can still be finished. An Error if an EBNF grammar has too many
  // readings of the output by now.
  TokenMask allowed() const;

  bool can_end() const;

  // Nothing if the token is not allowed.
  std::optional<Matcher> after(Token token) const;

 private:
  struct Memory;

  std::string_view text_of(Token token) const;
  TokenMask allowed_by_grammar() const;
  void remove_repeats(TokenMask& mask) const;
  TokenMask taken_by(Automaton& automaton, int state) const;
  TokenMask taken_by_shares() const;

  Matcher(std::shared_ptr<Memory> memory, int state, UniqueItems items)
      : memory_(std::move(memory)), state_(state), items_(std::move(items)) {}

  std::shared_ptr<Memory> memory_;
  int state_;
  UniqueItems items_;
};

}  // namespace moraine::grammar
