#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/pipeline.h"

namespace moraine::tokenization {

// tokenizer.json, a tiktoken file or vocab.txt, with what the files around it set; or the same from a GGUF
// file.
struct LoadedTokenizer {
  Pipeline pipeline;
  AddedTokens added_tokens;  // by their real ids, and normalized where they are to be
  std::vector<Token> special_tokens;
  std::optional<Token> eos_token;
  std::vector<Token> end_tokens;
};

LoadedTokenizer load_tokenizer(const std::filesystem::path& folder);

}  // namespace moraine::tokenization
