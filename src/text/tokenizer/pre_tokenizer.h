#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/tokenizer/pattern.h"

namespace moraine::tokenization {

struct Split {
  // What becomes of a match.
  enum class Behavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };

  Pattern pattern;
  Behavior behavior = Behavior::isolated;
  bool invert = false;  // the matches and what lies between them change places
};

// The library's WhitespaceSplit, and its BertPreTokenizer, which also makes a word of each punctuation mark.
Split split_at_spaces();
Split split_as_bert();

// Spells bytes in GPT-2's alphabet.
struct ByteLevel {
  bool add_prefix_space = false;
  bool use_regex = true;  // splits as GPT-2 does, first
};

// Spells spaces as SentencePiece does.
struct Metaspace {
  enum class PrependScheme { always, first, never };

  std::string replacement = "▁";
  PrependScheme prepend_scheme = PrependScheme::always;
  bool split = true;
};

// Cuts a text into words: the parts that no token reaches across.
struct PreTokenizer {
  using Step = std::variant<Split, ByteLevel, Metaspace>;
  using WordSink = std::function<void(std::string_view word)>;

  std::vector<Step> steps;

  // Hands on each word as soon as it is found; none is empty. `starts_text` says that nothing, not even an
  // added token, came before `text`.
  void split(std::string_view text, bool starts_text, Searcher& searcher, const WordSink& sink) const;
};

}  // namespace moraine::tokenization
