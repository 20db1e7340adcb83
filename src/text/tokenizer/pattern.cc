#include "text/tokenizer/pattern.h"

#include <utility>

#include "base/error.h"
#include "text/tokenizer/utf8.h"

namespace moraine::tokenization {

Pattern::Pattern(std::string_view source, Syntax (*parse)(std::string_view)) : source_(source) {
  try {
    program_ = std::make_shared<const Program>(parse(source));
  } catch (const Error& error) {
    throw Error("cannot use the pattern {:.200}: {}", source, error.what());
  }
}

Pattern Pattern::literal(std::string_view text) { return {text, literal_syntax}; }

Pattern Pattern::regex(std::string_view source) { return {source, parse_pattern}; }

Pattern::Partition::Partition(const Pattern& pattern, std::string_view text, Searcher& searcher)
    : pattern_(pattern), text_(text), searcher_(searcher) {
  if (!text.empty()) match_ = find(0);
}

std::optional<Pattern::Span> Pattern::Partition::next() {
  if (const size_t gap_end = match_ ? match_->begin : text_.size(); covered_ < gap_end) {
    return Span{std::exchange(covered_, gap_end), gap_end, false};
  }
  if (!match_) return std::nullopt;
  const Span span{match_->begin, match_->end, true};
  covered_ = span.end;
  match_ = covered_ < text_.size() ? find(covered_) : std::nullopt;
  // An empty match does not count right after another match.
  if (match_ && match_->end == covered_) {
    match_ = find(covered_ + first_code_point(text_.substr(covered_)).num_bytes);
  }
  return span;
}

std::optional<Searcher::Match> Pattern::Partition::find(size_t from) {
  try {
    return searcher_.find(*pattern_.program_, text_, from);
  } catch (const Error& error) {
    throw Error(
        "the tokenizer's pattern {:.200} is too slow on this text: {}; shorten the text's long runs of "
        "like characters",
        pattern_.source_, error.what());
  }
}

std::string Pattern::replace(std::string_view text, std::string_view replacement, GrowthLimit limit,
                             Searcher& searcher) const {
  std::string result;
  Partition spans(*this, text, searcher);
  while (const std::optional<Span> span = spans.next()) {
    result += span->matched ? replacement : text.substr(span->begin, span->end - span->begin);
    limit.check(result.size());
  }
  return result;
}

}  // namespace moraine::tokenization
