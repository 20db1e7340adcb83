#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/limits.h"

namespace moraine::tokenization {

// A string or regular expression of tokenizer.json. Any thread may use it, on valid UTF-8.
class Pattern {
 public:
  struct Span {
    size_t begin;
    size_t end;
    bool matched;
  };

  static Pattern literal(std::string_view text);

  // In Oniguruma's syntax, which the tokenizers library uses. Throws on what would mean something else here.
  // A character that is newer than PCRE2's tables (Unicode 14 in 10.42) is in no category.
  static Pattern regex(std::string_view source);

  // All of `text`, in order: the matches and what lies between them.
  std::vector<Span> partition(std::string_view text) const;

  std::string replace(std::string_view text, std::string_view replacement, GrowthLimit limit) const;

 private:
  class Program;
  explicit Pattern(std::shared_ptr<const Program> program) : program_(std::move(program)) {}

  std::shared_ptr<const Program> program_;
};

}  // namespace moraine::tokenization
