#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/normalizer.h"

namespace moraine::tokenization {

// The token that may start a text, or the one that may end it.
struct BoundaryToken {
  std::optional<std::string> content;  // empty if the model is said to have none
  std::optional<bool> is_added;
};

// The arguments of BertTokenizer.
struct BertSettings {
  BertNormalization normalization;
  std::string unk_token;
  std::string cls_token;
  std::string sep_token;
};

// What the files around tokenizer.json set. The Python class that they name has no say, and nor do its
// arguments (such as `legacy`) for converting a vocabulary: tokenizer.json is the result of that. Two
// encoders' classes are the exception, since sentence-transformers, which makes their checkpoints, runs
// those.
struct TokenizerConfig {
  BoundaryToken bos;
  BoundaryToken eos;
  std::optional<bool> add_prefix_space;
  bool fix_mistral_regex = false;
  std::optional<BertSettings> bert;  // if the class is that one
  bool is_xlm_roberta = false;
  bool lowercases_first = false;  // sentence-transformers' own do_lower_case
  std::string python_class;       // that auto_map names, if it names none that runs tokenizer.json

  std::optional<AddedTokens> added_tokens_decoder;
  AddedTokens added_tokens_file;  // of added_tokens.json, which only counts without the above

  std::vector<AddedToken> named_special_tokens;  // bos_token, eos_token and so on
  std::vector<AddedToken> extra_special_tokens;
};

// Reads tokenizer_config.json, config.json, special_tokens_map.json, added_tokens.json and
// sentence_bert_config.json, where they exist. Throws on a setting that would change ids or text in any other
// way.
TokenizerConfig read_tokenizer_config(const std::filesystem::path& folder);

}  // namespace moraine::tokenization
