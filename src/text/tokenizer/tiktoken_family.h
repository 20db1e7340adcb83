#pragma once

#include <filesystem>
#include <string_view>

namespace moraine::tokenization {

// What a tiktoken file does not say, and its family's Python does.
struct TiktokenFamily {
  std::string_view pattern;
  bool is_nfc = false;
  int num_reserved_tokens = 0;   // ids after the file's, which have a token even if none is listed
  bool has_known_class = false;  // the class in its checkpoints does no more than this
};

// By the `python_class` that tokenizer_config.json names, if any, and by config.json. For any other model,
// what transformers makes of such a file.
const TiktokenFamily& tiktoken_family(const std::filesystem::path& folder, std::string_view python_class);

}  // namespace moraine::tokenization
