#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/tokenizer/string_matcher.h"

namespace moraine::tokenization {

// A token that is picked out of a text before the rest is split and merged.
struct AddedToken {
  std::string content;
  bool special = false;      // skip_special_tokens leaves it out
  bool normalized = false;   // it is looked for after normalizing, not before
  bool single_word = false;  // it does not count inside a word
  bool lstrip = false;       // it swallows the white space before it
  bool rstrip = false;

  bool operator==(const AddedToken&) const = default;
};

using AddedTokens = std::map<Token, AddedToken>;

std::set<std::string> contents_of(const std::vector<AddedToken>& tokens);

class AddedTokenFinder {
 public:
  // Plain text, which may be empty, and the token that ends it, which only the last segment lacks.
  using SegmentSink = std::function<void(std::string_view text, std::optional<Token> token)>;

  // Finds those of `tokens` whose `normalized` is as given.
  AddedTokenFinder(const AddedTokens& tokens, bool normalized);

  // A token for which `is_meant`, if there is one, says no stays in the plain text.
  void split(std::string_view text, const SegmentSink& sink,
             const std::function<bool(Token)>& is_meant) const;

 private:
  struct Match {
    size_t begin;
    size_t index;
  };

  std::optional<Match> leftmost_longest(std::string_view text, size_t from) const;

  std::vector<std::pair<Token, AddedToken>> tokens_;
  StringMatcher matcher_{{}};
};

}  // namespace moraine::tokenization
