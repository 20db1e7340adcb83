#include "text/tokenizer/word_piece.h"

#include <utility>

namespace moraine::tokenization {

WordPiece::WordPiece(Vocabulary vocabulary, const Options& options)
    : Vocabulary(std::move(vocabulary)),
      unknown_(unknown_token(options.unk_token)),
      max_word_chars_(options.max_input_chars_per_word),
      starts_(num_pieces()),
      continuations_(0) {
  const std::string& prefix = options.continuing_subword_prefix;
  for (Token token = 0; token < std::ssize(pieces()); ++token) {
    const std::string_view piece = pieces()[token];
    starts_.add(piece, token);
    if (piece.starts_with(prefix)) continuations_.add(piece.substr(prefix.size()), token);
  }
}

void WordPiece::encode(std::string_view word, std::vector<Token>& tokens) const {
  const size_t old_size = tokens.size();
  if (num_characters(word) <= max_word_chars_ && spell(word, tokens)) return;
  tokens.resize(old_size);
  tokens.push_back(unknown_);
}

bool WordPiece::spell(std::string_view word, std::vector<Token>& tokens) const {
  for (const PieceTree* tree = &starts_; !word.empty(); tree = &continuations_) {
    Token longest = 0;
    size_t longest_bytes = 0;
    tree->find_prefixes(word, [&](Token token, size_t num_bytes) {
      longest = token;
      longest_bytes = num_bytes;
    });
    if (longest_bytes == 0) return false;
    tokens.push_back(longest);
    word.remove_prefix(longest_bytes);
  }
  return true;
}

}  // namespace moraine::tokenization
