#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "text/tokenizer/added_tokens.h"

namespace moraine::tokenization {

// The token that may start a text, or the one that may end it.
struct BoundaryToken {
  std::optional<std::string> content;  // empty if the model is said to have none
  std::optional<bool> is_added;
};

// What the files around tokenizer.json set. The Python class that they name has no say, and nor do its
// arguments (such as `legacy`) for converting a vocabulary: tokenizer.json is the result of that.
struct TokenizerConfig {
  BoundaryToken bos;
  BoundaryToken eos;
  std::optional<bool> add_prefix_space;
  bool fix_mistral_regex = false;
  std::string python_class;  // that auto_map names, if it names none that runs tokenizer.json

  std::optional<AddedTokens> added_tokens_decoder;
  AddedTokens added_tokens_file;  // of added_tokens.json, which only counts without the above

  std::vector<AddedToken> named_special_tokens;  // bos_token, eos_token and so on
  std::vector<AddedToken> extra_special_tokens;
};

// Reads tokenizer_config.json, config.json, special_tokens_map.json and added_tokens.json, where they exist.
// Throws on a setting that would change ids or text in any other way.
TokenizerConfig read_tokenizer_config(const std::filesystem::path& folder);

}  // namespace moraine::tokenization
