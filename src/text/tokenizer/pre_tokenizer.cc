#include "text/tokenizer/pre_tokenizer.h"

#include <utility>

#include "text/tokenizer/byte_alphabet.h"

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

void cut(const Split& step, std::string_view text, bool starts_text, Words& words) {
  const std::vector<Pattern::Span> spans = step.pattern.partition(text);
  const auto matched = [&](size_t index) { return spans[index].matched != step.invert; };
  size_t begin = 0;
  for (size_t i = 0; i < spans.size(); ++i) {
    if (i + 1 < spans.size() && joins(step.behavior, matched(i), matched(i + 1))) continue;
    if (step.behavior != Split::Behavior::removed || !matched(i)) {
      words.add(text.substr(begin, spans[i].end - begin), starts_text && begin == 0);
    }
    begin = spans[i].end;
  }
}

void cut(const ByteLevel& step, std::string_view text, bool starts_text, Words& words) {
  std::string prefixed;
  if (step.add_prefix_space && !text.starts_with(' ')) text = prefixed.append(" ").append(text);
  if (!step.use_regex) {
    words.add(to_byte_alphabet(text), starts_text);
    return;
  }
  static const Pattern gpt2_words =
      Pattern::regex(R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)");
  for (const Pattern::Span& span : gpt2_words.partition(text)) {
    words.add(to_byte_alphabet(text.substr(span.begin, span.end - span.begin)), starts_text);
  }
}

void cut(const Metaspace& step, std::string_view text, bool starts_text, Words& words) {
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
  for (std::string_view rest = spelled; !rest.empty();) {
    const std::string_view word = step.split ? rest.substr(0, rest.find(step.replacement, 1)) : rest;
    words.add(word, starts_text);
    rest.remove_prefix(word.size());
  }
}

}  // namespace

void Words::add(std::string_view word, bool starts_text) {
  if (word.empty()) return;
  if (text_.empty()) starts_text_ = starts_text;
  text_ += word;
  bounds_.push_back(text_.size());
}

Words PreTokenizer::split(std::string_view text, bool starts_text) const {
  Words words;
  words.add(text, starts_text);
  for (const auto& step : steps) {
    Words finer;
    for (size_t i = 0; i < words.size(); ++i) {
      std::visit([&](const auto& known) { cut(known, words[i], words.starts_text(i), finer); }, step);
    }
    GrowthLimit(text.size()).check(finer.num_bytes());
    words = std::move(finer);
  }
  return words;
}

}  // namespace moraine::tokenization
