#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/limits.h"

namespace moraine::tokenization {

// SentencePiece's precompiled table of replacements, applied as the tokenizers library applies it.
class CharsMap {
 public:
  // The size of a trie in bytes, the trie as a double array of darts-clone, and strings that end in a zero.
  explicit CharsMap(std::string_view bytes);

  std::string apply(std::string_view text, GrowthLimit limit) const;

 private:
  std::optional<std::string_view> replace_shortest_prefix(std::string_view text) const;

  std::vector<uint32_t> units_;
  std::string replacements_;
};

}  // namespace moraine::tokenization
