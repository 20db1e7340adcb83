#include "text/text_stream.h"

#include <algorithm>
#include <utility>

#include "text/tokenizer/decoder.h"
#include "text/tokenizer/string_matcher.h"

namespace moraine {

using tokenization::StringMatcher;

namespace {

// What the outputs of one request share.
struct StreamRules {
  const tokenization::Decoder& decoder;
  TextStreamOptions options;
  StringMatcher matcher{options.stop};
};

}  // namespace

class TextStream::State {
 public:
  State(std::shared_ptr<const StreamRules> rules, std::span<const Token> prompt)
      : rules_(std::move(rules)), detokenizer_(decoder_, options_.skip_special_tokens, prompt) {}

  std::unique_ptr<State> sibling(std::span<const Token> prompt) const {
    return std::make_unique<State>(rules_, prompt);
  }

  std::string push(Token token) {
    if (stop_) return "";
    if (options_.skip_special_tokens && std::ranges::count(options_.kept_tokens, token) > 0) {
      detokenizer_.finish(text_);
      text_ += decoder_.piece(token);
    } else {
      detokenizer_.push(token, text_);
    }
    const std::string_view provisional = detokenizer_.provisional();
    if (++num_tokens_ <= options_.min_tokens) immune_bytes_ = text_.size() + provisional.size();

    scan_settled();
    if (stop_) return send_until_stop();
    // If the output ends here, the provisional characters stand. So a newline that is a byte token stops at
    // once.
    if (scan(ahead_, provisional.substr(ahead_.position - text_.size()))) return finish();
    const size_t held_bytes = options_.include_stop_str_in_output ? 0 : matcher_.open_bytes(settled_.state);
    return send_until(text_.size() - held_bytes);
  }

  std::string finish() {
    if (stop_) return "";
    detokenizer_.finish(text_);
    if (num_tokens_ <= options_.min_tokens) immune_bytes_ = text_.size();
    scan_settled();
    return stop_ ? send_until_stop() : send_until(text_.size());
  }

  std::optional<std::string_view> matched_stop() const {
    return stop_ ? std::optional(stop_->string) : std::nullopt;
  }

 private:
  struct Cursor {
    size_t position = 0;
    StringMatcher::State state = StringMatcher::kStart;
  };

  struct Stop {
    size_t begin;
    std::string_view string;
  };

  // Of the stop strings that end within `bytes`, the one that begins first.
  std::optional<Stop> scan(Cursor& cursor, std::string_view bytes) const {
    std::optional<Stop> first;
    for (const char byte : bytes) {
      cursor = {cursor.position + 1, matcher_.next(cursor.state, byte)};
      const std::optional<size_t> index = matcher_.match(cursor.state);
      if (!index || cursor.position <= immune_bytes_) continue;
      const std::string& string = options_.stop[*index];
      const size_t begin = cursor.position - string.size();
      if (!first || begin < first->begin) first = {begin, string};
    }
    return first;
  }

  void scan_settled() {
    if (settled_.position == text_.size()) return;
    stop_ = scan(settled_, std::string_view(text_).substr(settled_.position));
    ahead_ = settled_;
  }

  std::string send_until_stop() {
    return send_until(stop_->begin + (options_.include_stop_str_in_output ? stop_->string.size() : 0));
  }

  std::string send_until(size_t end) {
    const size_t begin = std::exchange(sent_bytes_, end);
    return text_.substr(begin, end - begin);
  }

  std::shared_ptr<const StreamRules> rules_;
  const tokenization::Decoder& decoder_ = rules_->decoder;
  const TextStreamOptions& options_ = rules_->options;
  const StringMatcher& matcher_ = rules_->matcher;
  tokenization::Detokenizer detokenizer_;
  int num_tokens_ = 0;
  std::string text_;
  size_t sent_bytes_ = 0;
  size_t immune_bytes_ = 0;  // the text of the first min_tokens
  Cursor settled_;           // at the end of `text_`
  Cursor ahead_;             // at the end of the provisional characters that follow it
  std::optional<Stop> stop_;
};

TextStream::TextStream(const Tokenizer& tokenizer, const TextStreamOptions& options,
                       std::span<const Token> prompt)
    : state_(std::make_unique<State>(std::make_shared<StreamRules>(tokenizer.decoder(), options), prompt)) {}
TextStream::TextStream(const TextStream& sibling, std::span<const Token> prompt)
    : state_(sibling.state_->sibling(prompt)) {}
TextStream::~TextStream() = default;
TextStream::TextStream(TextStream&&) noexcept = default;
TextStream& TextStream::operator=(TextStream&&) noexcept = default;

std::string TextStream::push(Token token) { return state_->push(token); }

std::string TextStream::finish() { return state_->finish(); }

std::optional<std::string_view> TextStream::matched_stop() const { return state_->matched_stop(); }

}  // namespace moraine
