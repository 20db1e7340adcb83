#pragma once

#include <bitset>
#include <optional>
#include <string_view>

#include "text/grammar/language.h"

// Unicode as the tokenizers library knows it, whatever version the libraries on this machine have.
namespace moraine::tokenization {

using grammar::CharRange;
using grammar::CharSet;

// The characters of a general category or a script, or of White_Space or Alphabetic. Case, spaces, hyphens
// and underscores in the name do not count. Three more names are for what that library does without patterns:
//
//   Rust_Numeric  what the Digits pre-tokenizer cuts out
//   NFC_Unstable  what NFC may replace, move, or join to the character before it
//   NFC_Base      the others that it may take apart, or join one of those to
std::optional<CharSet> unicode_property(std::string_view name);

// A set of characters to look up.
class CharClass {
 public:
  explicit CharClass(const CharSet& chars);

  bool contains(char32_t code_point) const {
    return code_point < latin1_.size() ? latin1_[code_point] : search(code_point);
  }

 private:
  bool search(char32_t code_point) const;

  std::bitset<256> latin1_;
  CharSet ranges_;  // sorted
};

// Letters, marks, decimal digits and connectors: Oniguruma's [\w].
const CharSet& word_chars();

}  // namespace moraine::tokenization
