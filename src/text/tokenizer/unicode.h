#pragma once

#include <bitset>
#include <optional>
#include <string>
#include <string_view>

#include "text/grammar/language.h"

// Unicode as the tokenizers library knows it, whatever version the libraries on this machine have.
namespace moraine::tokenization {

using grammar::CharRange;
using grammar::CharSet;

// The characters of a general category or a script, or of White_Space or Alphabetic. Case, spaces, hyphens
// and underscores in the name do not count. More names are for what that library does without patterns:
//
//   Rust_Numeric, Rust_Punctuation, Rust_Mark     what Digits and Punctuation cut out, and StripAccents drops
//   Bert_Control, Bert_Accent, Bert_Chinese       what BertNormalizer drops, and sets apart
//   NFC_Unstable, NFD_Unstable, NFKD_Unstable     what the form may replace, move, or join to what is before
//   it NFC_Base                                      the others that NFC may take apart, or join one of those
//   to Cluster_Head, Cluster_Tail, Cluster_Control   what is one grapheme with the next, the last, or neither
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

// These take UTF-8.
std::string lowercased(std::string_view text);
std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

}  // namespace moraine::tokenization
