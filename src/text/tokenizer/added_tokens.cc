#include "text/tokenizer/added_tokens.h"

#include <algorithm>

#include "text/tokenizer/unicode.h"
#include "text/tokenizer/utf8.h"

namespace moraine::tokenization {
namespace {

std::string_view head(std::string_view text) {
  return text.empty() ? text : text.substr(0, first_code_point(text).num_bytes);
}

std::string_view tail(std::string_view text) {
  return text.empty() ? text : text.substr(previous_character(text, text.size()));
}

// The \w of Rust's regex crate, which also has the two joiners.
bool is_word(std::string_view character) {
  static const CharClass words(word_chars());
  if (character == "\u200C" || character == "\u200D") return true;
  return !character.empty() && words.contains(first_code_point(character).value);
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

void AddedTokenFinder::split(std::string_view text, const SegmentSink& sink,
                             const std::function<bool(Token)>& is_meant) const {
  size_t taken = 0;  // all before this is in a segment
  size_t from = 0;
  while (const std::optional<Match> match = leftmost_longest(text, from)) {
    const auto& [id, token] = tokens_[match->index];
    from = match->begin + token.content.size();
    if (token.single_word &&
        (is_word(tail(text.substr(0, match->begin))) || is_word(head(text.substr(from))))) {
      continue;
    }
    if (is_meant && !is_meant(id)) continue;
    // A token of white space can lie within what the one before it swallowed.
    std::string_view before = text.substr(taken, match->begin - std::min(taken, match->begin));
    if (token.lstrip) before = without_trailing_space(before);
    sink(before, id);
    taken = token.rstrip ? std::max(taken, from) : from;
    if (token.rstrip) taken = text.size() - without_leading_space(text.substr(taken)).size();
  }
  sink(text.substr(taken), std::nullopt);
}

std::optional<AddedTokenFinder::Match> AddedTokenFinder::leftmost_longest(std::string_view text,
                                                                          size_t from) const {
  std::optional<Match> best;
  if (tokens_.empty()) return best;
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
