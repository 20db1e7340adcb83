#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/tokenizer/chars_map.h"
#include "text/tokenizer/pattern.h"

namespace moraine::tokenization {

struct Nfc {};
struct Nfd {};
struct Nfkd {};

// Each character alone, so a final sigma is a sigma like any other.
struct Lowercase {};

struct Prepend {
  std::string prefix;
};

struct Replace {
  Pattern pattern;
  std::string content;
};

// Puts a space on both sides of each match.
struct SetApart {
  Pattern pattern;
};

// Of white space.
struct Strip {
  bool left = true;
  bool right = true;
};

struct BertNormalization {
  bool clean_text = true;
  bool handle_chinese_chars = true;
  std::optional<bool> strip_accents;  // or else as `lowercase`
  bool lowercase = true;
};

// Rewrites text before it is split.
struct Normalizer {
  using Step = std::variant<Nfc, Nfd, Nfkd, Lowercase, Prepend, Replace, SetApart, Strip, CharsMap>;

  std::vector<Step> steps;

  // The library's normalizers that are made of several of these.
  void add_bert_steps(const BertNormalization& settings);
  void add_nmt_steps();

  std::string normalize(std::string_view text, Searcher& searcher) const;
};

}  // namespace moraine::tokenization
