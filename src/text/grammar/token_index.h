#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "base/token_mask.h"
#include "text/grammar/automaton.h"
#include "text/grammar/spelling.h"

namespace moraine::grammar {

// A vocabulary, arranged for finding the tokens that an automaton takes. Any thread may use it.
//
// Trying every token takes milliseconds. But most tokens are short runs of one kind of character, and most
// states take all such runs or hardly any. So the tokens are sorted into classes, and those of a class that a
// state takes whatever their characters are come from a mask that was made ahead.
class TokenIndex {
 public:
  // What each token spells. One with no text is never taken. The texts must outlive the index.
  explicit TokenIndex(std::vector<std::string_view> texts);

  std::string_view text(Token token) const { return texts_[token]; }

  TokenMask taken_by(Automaton& automaton, Automaton::State state) const;

  // Those of which every start passes the test.
  std::vector<Token> tokens_along(const std::function<bool(std::string_view)>& passes) const;
  std::span<const Token> tokens_with_comma() const { return with_comma_; }

 private:
  // A tree of texts, with each branch followed by those that grow from it.
  struct Branch {
    uint8_t byte;
    uint8_t longest;  // of the tokens from here on, in characters
    uint32_t depth;
    uint32_t end;  // of what grows from it
    Token token;   // or -1
  };
  using Tree = std::vector<Branch>;

  struct Class {
    std::vector<std::vector<ByteRange>> characters;
    Tree tree;
    std::vector<TokenMask> up_to_length;
  };

  Tree tree_of(std::vector<Token> tokens) const;
  void walk(const Tree& tree, int known_length, Automaton& automaton, Automaton::State state,
            TokenMask& mask) const;

  std::vector<std::string_view> texts_;
  size_t max_token_bytes_ = 0;
  std::vector<Class> classes_;  // the last one holds the characters of all others
  Tree others_;
  std::vector<Token> with_comma_;
};

}  // namespace moraine::grammar
