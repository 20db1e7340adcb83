#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/tokenizer/pattern.h"

namespace moraine::tokenization {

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
