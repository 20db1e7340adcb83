#pragma once

#include <utility>
#include <variant>
#include <vector>

#include "base/token.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/unigram.h"
#include "text/tokenizer/word_piece.h"

namespace moraine::tokenization {

using TokenModel = std::variant<Bpe, WordPiece, Unigram>;

// A part of what two texts become together.
struct PairPart {
  static constexpr Token kFirstText = -1;
  static constexpr Token kSecondText = -2;

  Token token;  // or one of those
  int type = 0;
};

// What tokenizer.json, or another kind of vocabulary, describes.
struct Pipeline {
  TokenModel model;
  // In order, with the ids that the file claims. A token's real id is its piece's, or the next free one.
  std::vector<std::pair<Token, AddedToken>> added_tokens;
  bool has_true_ids = false;  // then it is the one claimed
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  std::vector<Token> prefix;  // what add_special_tokens puts before a text
  std::vector<Token> suffix;
  std::vector<PairPart> pair = {{PairPart::kFirstText, 0}, {PairPart::kSecondText, 1}};
  DecodingRules decoding;

  const Vocabulary& vocabulary() const {
    return *std::visit([](const Vocabulary& pieces) { return &pieces; }, model);
  }

  void frame_as_bert(Token cls, Token sep) {
    prefix = {cls};
    suffix = {sep};
    pair = {{cls}, {PairPart::kFirstText}, {sep}, {PairPart::kSecondText, 1}, {sep, 1}};
  }

  void frame_as_roberta(Token cls, Token sep) {
    prefix = {cls};
    suffix = {sep};
    pair = {{cls}, {PairPart::kFirstText}, {sep}, {sep}, {PairPart::kSecondText}, {sep}};
  }
};

}  // namespace moraine::tokenization
