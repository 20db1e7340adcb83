#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "text/tokenizer/added_tokens.h"

namespace moraine::tokenization {

// The classes of transformers that keep only the vocabulary, the merges and the post-processor of
// tokenizer.json, and bring all other steps themselves. `generic` runs the file as it is.
enum class TokenizerClass { generic, gpt2, llama, qwen2, qwen3_5 };

// What the files around tokenizer.json say. There is no add_bos_token, add_eos_token or
// clean_up_tokenization_spaces here, since transformers 5 disregards them for a BPE tokenizer.json.
struct TokenizerConfig {
  TokenizerClass tokenizer_class = TokenizerClass::generic;
  std::optional<bool> add_prefix_space;
  bool legacy = false;

  std::optional<AddedTokens> added_tokens_decoder;
  AddedTokens added_tokens_file;  // of added_tokens.json, which only counts without the above

  std::vector<AddedToken> named_special_tokens;  // bos_token, eos_token and so on
  std::vector<AddedToken> extra_special_tokens;
  std::optional<std::string> eos_token;
};

// Reads tokenizer_config.json, config.json, special_tokens_map.json and added_tokens.json, where they exist.
// `byte_level` says which kind of vocabulary tokenizer.json has.
TokenizerConfig read_tokenizer_config(const std::filesystem::path& folder, bool byte_level);

}  // namespace moraine::tokenization
