#pragma once

#include <filesystem>
#include <vector>

#include "base/token.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pre_tokenizer.h"

namespace moraine::tokenization {

// What tokenizer.json, or a tiktoken file, describes.
struct Pipeline {
  Bpe model;
  // In order, with the ids that the file claims. A token's real id is its piece's, or the next free one.
  std::vector<std::pair<Token, AddedToken>> added_tokens;
  bool has_true_ids = false;  // then it is the one claimed
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  std::vector<Token> prefix;  // what add_special_tokens puts before a text
  std::vector<Token> suffix;
  DecodingRules decoding;
};

// Throws on any part of the file that it does not implement.
Pipeline read_tokenizer_file(const std::filesystem::path& path);

}  // namespace moraine::tokenization
