#include "text/tokenizer/pre_tokenizer.h"

#include <optional>

#include "text/tokenizer/byte_alphabet.h"
#include "text/tokenizer/word_patterns.h"

namespace moraine::tokenization {
namespace {

// Whether two neighbouring spans belong to one word.
bool joins(Split::Behavior behavior, bool left_matched, bool right_matched) {
  switch (behavior) {
    case Split::Behavior::merged_with_previous: return !left_matched && right_matched;
    case Split::Behavior::merged_with_next: return left_matched && !right_matched;
    case Split::Behavior::contiguous: return left_matched == right_matched;
    default: return false;
  }
}

// Takes each word through all the steps before it looks for the next, so that it never holds many.
class WordCutter {
 public:
  WordCutter(const PreTokenizer& rules, size_t text_bytes, Searcher& searcher,
             const PreTokenizer::WordSink& sink)
      : rules_(rules), limit_(text_bytes), searcher_(searcher), sink_(sink) {}

  void pass_on(size_t next_step, std::string_view word, bool starts_text) {
    if (word.empty()) return;
    limit_.check(num_finished_bytes_ + word.size());
    if (next_step < rules_.steps.size()) {
      std::visit([&](const auto& step) { cut(step, next_step + 1, word, starts_text); },
                 rules_.steps[next_step]);
      return;
    }
    num_finished_bytes_ += word.size();
    sink_(word);
  }

 private:
  void cut(const Split& step, size_t next_step, std::string_view text, bool starts_text) {
    Pattern::Partition spans(step.pattern, text, searcher_);
    size_t begin = 0;
    for (std::optional<Pattern::Span> span = spans.next(), following; span; span = following) {
      following = spans.next();
      const bool matched = span->matched != step.invert;
      if (following && joins(step.behavior, matched, following->matched != step.invert)) continue;
      if (step.behavior != Split::Behavior::removed || !matched) {
        pass_on(next_step, text.substr(begin, span->end - begin), starts_text && begin == 0);
      }
      begin = span->end;
    }
  }

  void cut(const ByteLevel& step, size_t next_step, std::string_view text, bool starts_text) {
    std::string prefixed;
    if (step.add_prefix_space && !text.starts_with(' ')) text = prefixed.append(" ").append(text);
    if (!step.use_regex) {
      pass_on(next_step, to_byte_alphabet(text), starts_text);
      return;
    }
    static const Pattern gpt2_words = Pattern::regex(kGpt2Words);
    Pattern::Partition spans(gpt2_words, text, searcher_);
    while (const std::optional<Pattern::Span> span = spans.next()) {
      pass_on(next_step, to_byte_alphabet(text.substr(span->begin, span->end - span->begin)),
              starts_text && span->begin == 0);
    }
  }

  void cut(const Metaspace& step, size_t next_step, std::string_view text, bool starts_text) {
    using enum Metaspace::PrependScheme;
    const bool prepends = step.prepend_scheme == always || (step.prepend_scheme == first && starts_text);
    std::string spelled;
    if (prepends && !text.starts_with(' ') && !text.starts_with(step.replacement)) spelled = step.replacement;
    for (const char byte : text) {
      if (byte == ' ') {
        spelled += step.replacement;
      } else {
        spelled += byte;
      }
    }
    for (std::string_view rest = spelled; !rest.empty(); starts_text = false) {
      const std::string_view word = step.split ? rest.substr(0, rest.find(step.replacement, 1)) : rest;
      pass_on(next_step, word, starts_text);
      rest.remove_prefix(word.size());
    }
  }

  const PreTokenizer& rules_;
  GrowthLimit limit_;
  Searcher& searcher_;
  const PreTokenizer::WordSink& sink_;
  size_t num_finished_bytes_ = 0;
};

}  // namespace

Split split_at_spaces() { return {Pattern::regex(R"(\S+)"), Split::Behavior::removed, true}; }

Split split_as_bert() {
  return {Pattern::regex(R"([^\s\p{Rust_Punctuation}]+|\S)"), Split::Behavior::removed, true};
}

void PreTokenizer::split(std::string_view text, bool starts_text, Searcher& searcher,
                         const WordSink& sink) const {
  WordCutter(*this, text.size(), searcher, sink).pass_on(0, text, starts_text);
}

}  // namespace moraine::tokenization
