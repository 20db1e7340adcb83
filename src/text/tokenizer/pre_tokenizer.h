#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/tokenizer/pattern.h"

namespace moraine::tokenization {

// The parts of a text that no token reaches across. None is empty.
class Words {
 public:
  // `starts_text` says that nothing, not even an added token, came before the word.
  void add(std::string_view word, bool starts_text);

  size_t size() const { return bounds_.size() - 1; }
  size_t num_bytes() const { return text_.size(); }
  bool starts_text(size_t index) const { return index == 0 && starts_text_; }
  std::string_view operator[](size_t index) const {
    return std::string_view(text_).substr(bounds_[index], bounds_[index + 1] - bounds_[index]);
  }

 private:
  std::string text_;
  std::vector<size_t> bounds_ = {0};
  bool starts_text_ = false;
};

struct Split {
  // What becomes of a match.
  enum class Behavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };

  Pattern pattern;
  Behavior behavior = Behavior::isolated;
  bool invert = false;  // the matches and what lies between them change places
};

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

struct PreTokenizer {
  std::vector<std::variant<Split, ByteLevel, Metaspace>> steps;

  Words split(std::string_view text, bool starts_text) const;
};

}  // namespace moraine::tokenization
