#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/tokenizer/pattern.h"

namespace moraine::tokenization {

// Of Unicode 9, as in the tokenizers library: newer characters stay as they are.
struct Nfc {};

struct Prepend {
  std::string prefix;
};

struct Replace {
  Pattern pattern;
  std::string content;
};

// Rewrites text before it is split.
struct Normalizer {
  using Step = std::variant<Nfc, Prepend, Replace>;

  std::vector<Step> steps;

  std::string normalize(std::string_view text, Searcher& searcher) const;
};

}  // namespace moraine::tokenization
