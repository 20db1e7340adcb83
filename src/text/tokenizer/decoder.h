#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pre_tokenizer.h"

namespace moraine::tokenization {

// Puts a space before each piece that does not go on with a word.
struct WordPieceDecoding {
  std::string prefix = "##";
  bool cleanup = true;  // but not before a full stop, "'s" and the like
};

// A chain of decoders from tokenizer.json, in the only order in which they make sense.
struct DecodingRules {
  bool space_separated = false;  // what a tokenizer without a decoder does
  std::optional<WordPieceDecoding> word_piece;
  std::vector<Replace> replacements;
  std::optional<Metaspace> metaspace;
  bool byte_fallback = false;
  bool byte_level = false;
  int num_stripped_spaces = 0;  // at most, from the start of the text
};

// What each token stands for.
class Decoder {
 public:
  // `pieces` is by id, with a null view where there is no token. What it points to must outlive this.
  Decoder(DecodingRules rules, std::vector<std::string_view> pieces, std::span<const Token> special_tokens);

  int size() const { return static_cast<int>(pieces_.size()); }
  std::string_view piece(Token token) const { return has(token) ? pieces_[token] : ""; }
  std::string_view bytes(Token token) const;
  bool is_special(Token token) const { return has(token) && is_special_[token]; }

 private:
  friend class Detokenizer;

  bool has(Token token) const { return token >= 0 && token < size() && pieces_[token].data() != nullptr; }
  std::string decode(std::string_view piece, bool starts_text, Searcher& searcher) const;

  DecodingRules rules_;
  std::vector<std::string_view> pieces_;
  std::vector<bool> is_special_;
  std::string bytes_;           // of all tokens, one after another
  std::vector<size_t> bounds_;  // in `bytes_`
};

// Turns one sequence of tokens into UTF-8, a token at a time.
class Detokenizer {
 public:
  // The text continues that of `context`, and starts with a new character.
  Detokenizer(const Decoder& decoder, bool skip_special_tokens, std::span<const Token> context = {});

  // Appends to `text` what no later token can change.
  void push(Token token, std::string& text);

  // Appends the rest.
  void finish(std::string& text);

  // Whole characters that are held back, because one bad byte token turns its whole run into U+FFFD.
  // They only grow, until something is appended to the text.
  std::string_view provisional() const;

 private:
  void push_bytes(std::string_view bytes, std::string& text);
  void push_run_byte(char byte, std::string& text);
  void end_run(std::string& text);
  void break_run(std::string& text);
  void append(std::string_view characters, std::string& text);
  std::string_view stripped(std::string_view characters) const;

  const Decoder& decoder_;
  bool skip_special_tokens_;
  bool starts_text_ = true;
  size_t num_spaces_to_strip_;
  std::string unfinished_;  // the first bytes of a character
  std::string run_;         // the bytes of the latest byte tokens
  size_t run_valid_bytes_ = 0;
  bool run_is_broken_ = false;
};

}  // namespace moraine::tokenization
