#include "text/tokenizer/added_tokens.h"

#include <algorithm>

#include "base/utf8.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/utf8.h"

namespace moraine::tokenization {
namespace {

std::string_view head(std::string_view text) {
  return text.empty() ? text : text.substr(0, first_character(text).num_bytes);
}

std::string_view tail(std::string_view text) {
  if (text.empty()) return text;
  size_t begin = text.size() - 1;
  while (is_continuation(text[begin])) --begin;
  return text.substr(begin);
}

bool is(const Pattern& kind, std::string_view character) {
  return !character.empty() && kind.partition(character).front().matched;
}

bool is_space(std::string_view character) {
  static const Pattern space = Pattern::regex(R"(\s)");
  return is(space, character);
}

// The \w of Rust's regex crate, which also has the two joiners.
bool is_word(std::string_view character) {
  static const Pattern word = Pattern::regex(R"([\w\x{200C}\x{200D}])");
  return is(word, character);
}

}  // namespace

std::set<std::string> contents_of(const std::vector<AddedToken>& tokens) {
  std::set<std::string> contents;
  for (const AddedToken& token : tokens) contents.insert(token.content);
  return contents;
}

AddedTokenFinder::AddedTokenFinder(const AddedTokens& tokens, bool normalized) {
  std::vector<std::string> contents;
  for (const auto& [id, token] : tokens) {
    if (token.normalized != normalized) continue;
    tokens_.emplace_back(id, token);
    contents.push_back(token.content);
  }
  matcher_ = StringMatcher(contents);
}

std::vector<AddedTokenFinder::Segment> AddedTokenFinder::split(std::string_view text) const {
  std::vector<Segment> segments;
  size_t taken = 0;  // all before this is in a segment
  size_t from = 0;
  while (const std::optional<Match> match = leftmost_longest(text, from)) {
    const auto& [id, token] = tokens_[match->index];
    from = match->begin + token.content.size();
    if (token.single_word &&
        (is_word(tail(text.substr(0, match->begin))) || is_word(head(text.substr(from))))) {
      continue;
    }
    // A token of white space can lie within what the one before it swallowed.
    std::string_view before = text.substr(taken, match->begin - std::min(taken, match->begin));
    while (token.lstrip && is_space(tail(before))) before.remove_suffix(tail(before).size());
    segments.push_back({before, id});
    taken = token.rstrip ? std::max(taken, from) : from;
    while (token.rstrip && is_space(head(text.substr(taken)))) taken += head(text.substr(taken)).size();
  }
  segments.push_back({text.substr(taken), std::nullopt});
  return segments;
}

std::optional<AddedTokenFinder::Match> AddedTokenFinder::leftmost_longest(std::string_view text,
                                                                          size_t from) const {
  std::optional<Match> best;
  StringMatcher::State state = StringMatcher::kStart;
  for (size_t end = from + 1; end <= text.size(); ++end) {
    state = matcher_.next(state, text[end - 1]);
    if (best && end - matcher_.open_bytes(state) > best->begin) break;
    if (const std::optional<size_t> index = matcher_.match(state)) {
      const size_t begin = end - tokens_[*index].second.content.size();
      if (!best || begin <= best->begin) best = {begin, *index};
    }
  }
  return best;
}

}  // namespace moraine::tokenization
