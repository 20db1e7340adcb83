#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/tokenizer/pattern.h"

namespace moraine::tokenization {

// The tokenizers library has the tables of Unicode 9, so it does not reorder marks that are newer. This does.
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
  std::vector<std::variant<Nfc, Prepend, Replace>> steps;

  std::string normalize(std::string_view text) const;
};

}  // namespace moraine::tokenization
