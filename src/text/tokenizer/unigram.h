#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "text/tokenizer/piece_tree.h"
#include "text/tokenizer/vocabulary.h"

namespace moraine::tokenization {

// SentencePiece's usual model: a word is the pieces whose scores have the highest sum.
class Unigram : public Vocabulary {
 public:
  struct Options {
    std::optional<Token> unk_id;  // stands for a run of characters that have no piece
    bool byte_fallback = false;   // unless their bytes have
  };

  // `scores` is by id.
  Unigram(Vocabulary vocabulary, std::vector<double> scores, Options options);

 private:
  friend class UnigramEncoder;

  std::vector<double> scores_;
  double unknown_score_;
  Options options_;
  PieceTree tree_;
};

// Encodes one word after another by Viterbi's algorithm, reusing its memory.
class UnigramEncoder {
 public:
  // Once there are more than `max_tokens`, it may stop within a word, and the last ones may be wrong.
  UnigramEncoder(const Unigram& model, std::vector<Token>& tokens, size_t max_tokens)
      : model_(model), tokens_(tokens), max_tokens_(max_tokens) {}

  // Appends the word's tokens.
  void encode(std::string_view word);

 private:
  // The best way to a byte of the word, by its last piece.
  struct Path {
    double score = 0;
    Token token = 0;
    uint32_t num_bytes = 0;  // 0 while there is no way
  };

  size_t search(std::string_view rest);
  void extend(size_t from, Token token, size_t num_bytes, double score);
  void take_best(std::string_view stretch);
  void settle_unknown();

  const Unigram& model_;
  std::vector<Token>& tokens_;
  size_t max_tokens_;
  std::vector<Path> paths_;   // by byte, from the start of the stretch
  std::vector<Path> best_;    // the pieces of a stretch, last first
  std::string_view unknown_;  // the run of unknown characters that has no token yet
};

}  // namespace moraine::tokenization
