#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/piece_tree.h"
#include "text/tokenizer/vocabulary.h"

namespace moraine::tokenization {

// BERT's model: a word is the longest piece that it starts with, then the longest that goes on from there.
class WordPiece : public Vocabulary {
 public:
  struct Options {
    std::string unk_token = "[UNK]";  // stands for a whole word that has no such pieces, or is too long
    std::string continuing_subword_prefix = "##";
    int max_input_chars_per_word = 100;
  };

  WordPiece(Vocabulary vocabulary, const Options& options);

  // Appends the word's tokens.
  void encode(std::string_view word, std::vector<Token>& tokens) const;

 private:
  bool spell(std::string_view word, std::vector<Token>& tokens) const;

  Token unknown_;
  int max_word_chars_;
  PieceTree starts_;
  PieceTree continuations_;  // without their prefix
};

}  // namespace moraine::tokenization
