#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "text/tokenizer/limits.h"
#include "text/tokenizer/regex/searcher.h"

namespace moraine::tokenization {

// A string or regular expression of tokenizer.json. Any thread may use it, on valid UTF-8.
class Pattern {
 public:
  struct Span {
    size_t begin;
    size_t end;
    bool matched;
  };

  // All of a text, in order: the matches and what lies between them.
  class Partition {
   public:
    Partition(const Pattern& pattern, std::string_view text, Searcher& searcher);

    std::optional<Span> next();

   private:
    std::optional<Searcher::Match> find(size_t from);

    const Pattern& pattern_;
    std::string_view text_;
    Searcher& searcher_;
    size_t covered_ = 0;
    std::optional<Searcher::Match> match_;  // the first that has not been given
  };

  static Pattern literal(std::string_view text);

  // In Oniguruma's syntax, which the tokenizers library uses. Throws on what it does not implement.
  static Pattern regex(std::string_view source);

  std::string replace(std::string_view text, std::string_view replacement, GrowthLimit limit,
                      Searcher& searcher) const;

 private:
  Pattern(std::string_view source, Syntax (*parse)(std::string_view));

  std::string source_;
  std::shared_ptr<const Program> program_;
};

}  // namespace moraine::tokenization
