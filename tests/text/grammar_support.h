#pragma once

#include <random>
#include <string>
#include <vector>

#include "base/json.h"
#include "text/grammar/answer.h"
#include "text/grammar/matcher.h"
#include "text/grammar/token_index.h"

namespace moraine::testing {

inline constexpr int kNumByteTokens = 256;

// A vocabulary in which each byte is its own token, and these follow.
class ToyVocabulary {
 public:
  explicit ToyVocabulary(const std::vector<std::string>& words = {})
      : texts(with_bytes(words)), index({texts.begin(), texts.end()}) {}

  const std::vector<std::string> texts;
  const grammar::TokenIndex index;

 private:
  static std::vector<std::string> with_bytes(std::vector<std::string> words) {
    for (int byte = kNumByteTokens - 1; byte >= 0; --byte) words.emplace(words.begin(), 1, byte);
    return words;
  }
};

inline const ToyVocabulary& byte_vocabulary() {
  static const ToyVocabulary vocabulary;
  return vocabulary;
}

inline grammar::Matcher matcher_of_schema(std::string_view schema,
                                          const ToyVocabulary& vocabulary = byte_vocabulary()) {
  grammar::AnswerGrammar answer;
  answer.allow_json(parse_json(schema, "the schema"));
  return {std::move(answer).finish(), vocabulary.index};
}

inline std::optional<grammar::Matcher> after_bytes(std::optional<grammar::Matcher> matcher,
                                                   std::string_view text) {
  for (const uint8_t byte : text) matcher = matcher ? matcher->after(byte) : std::nullopt;
  return matcher;
}

inline bool takes(const grammar::Matcher& matcher, std::string_view text) {
  const std::optional<grammar::Matcher> end = after_bytes(matcher, text);
  return end && end->can_end();
}

// Writes whatever is allowed, with a liking for the tokens beyond the bytes and for closing things. Throws at
// a dead end.
inline std::string write_at_random(grammar::Matcher matcher, const ToyVocabulary& vocabulary,
                                   std::mt19937& random) {
  std::string text;
  while (true) {
    const TokenMask mask = matcher.allowed();
    if (matcher.can_end() && (mask.is_empty() || random() % 4 == 0)) return text;
    std::vector<Token> tokens;
    for (Token token = 0; token < std::ssize(vocabulary.texts); ++token) {
      const bool is_liked = token >= kNumByteTokens || token == '"' || token == ']' || token == '}';
      if (mask.has(token)) tokens.insert(tokens.end(), is_liked ? 12 : 1, token);
    }
    if (tokens.empty()) throw Error("a dead end after {}", text);
    const Token token = tokens[random() % tokens.size()];
    text += vocabulary.texts[token];
    matcher = matcher.after(token).value();
  }
}

}  // namespace moraine::testing
