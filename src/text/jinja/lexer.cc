#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "text/jinja/strings.h"
#include "text/tokenizer/utf8.h"

namespace moraine::jinja {
namespace {

constexpr std::string_view kDigits = "0123456789";

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> run() && {
    while (!rest_.empty()) {
      take_text(find_tag());
      if (rest_.starts_with("{#")) {
        skip_comment();
      } else if (const size_t size = bare_tag_size(rest_, "raw")) {
        take_raw(size);
      } else if (!rest_.empty()) {
        take_tag();
      }
    }
    emit(TokenKind::end, "the end of the template");
    return std::move(tokens_);
  }

 private:
  void emit(TokenKind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  std::string_view advance(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool accept(std::string_view text) { return rest_.starts_with(text) && !advance(text.size()).empty(); }

  void skip_spaces() { advance(rest_.size() - strip_left(rest_).size()); }

  bool is_at(size_t offset, std::string_view bytes) const {
    return offset < rest_.size() && bytes.find(rest_[offset]) != kNowhere;
  }

  size_t find_tag() const {
    size_t offset = rest_.find('{');
    while (offset != kNowhere && !is_at(offset + 1, "{%#")) offset = rest_.find('{', offset + 1);
    return offset;
  }

  // The size of "{% name %}" at the start of `text`, with any signs and spaces, or 0.
  static size_t bare_tag_size(std::string_view text, std::string_view name) {
    const auto after_sign = [](std::string_view rest) {
      return rest.substr(rest.starts_with('-') || rest.starts_with('+') ? 1 : 0);
    };
    if (!text.starts_with("{%")) return 0;
    std::string_view rest = strip_left(after_sign(text.substr(2)));
    if (!rest.starts_with(name)) return 0;
    rest = after_sign(strip_left(rest.substr(name.size())));
    return rest.starts_with("%}") ? text.size() - rest.size() + 2 : 0;
  }

  // Emits the text before a tag, less the spaces that the tag removes.
  void take_text(size_t size) {
    const bool starts_line = rest_.data() == source_.data() || *(rest_.data() - 1) == '\n';
    std::string_view text = advance(size);
    if (is_at(2, "-")) {
      text = strip_right(text);
    } else if (is_at(1, "%#") && !is_at(2, "+")) {
      const size_t last_line = text.rfind('\n') + 1;
      if ((last_line > 0 || starts_line) && strip_left(text.substr(last_line)).empty()) {
        text = text.substr(0, last_line);
      }
    }
    if (!text.empty()) emit(TokenKind::text, text);
  }

  // `sign` is the byte before the two that closed a block or a comment.
  void trim_after_block(char sign) {
    if (sign == '-') {
      skip_spaces();
    } else if (sign != '+') {
      accept("\n");
    }
  }

  void skip_comment() {
    advance(is_at(2, "-+") ? 3 : 2);
    const size_t end = rest_.find("#}");
    if (end == kNowhere) fail_at(line_, "this comment never ends");
    const char sign = end > 0 ? rest_[end - 1] : ' ';
    advance(end + 2);
    trim_after_block(sign);
  }

  void take_raw(size_t tag_size) {
    if (advance(tag_size).ends_with("-%}")) skip_spaces();
    size_t end = rest_.find("{%");
    while (end != kNowhere && bare_tag_size(rest_.substr(end), "endraw") == 0) {
      end = rest_.find("{%", end + 1);
    }
    if (end == kNowhere) fail_at(line_, "this raw block never ends");
    take_text(end);
    const std::string_view tag = advance(bare_tag_size(rest_, "endraw"));
    trim_after_block(tag[tag.size() - 3]);
  }

  void take_tag() {
    const bool is_print = rest_.starts_with("{{");
    emit(is_print ? TokenKind::print_begin : TokenKind::block_begin, rest_.substr(0, 2));
    advance(is_at(2, "-+") ? 3 : 2);
    const std::string_view closer = is_print ? "}}" : "%}";
    for (int num_open_brackets = 0;;) {
      skip_spaces();
      if (rest_.empty()) return;  // the parser says what it expected
      const size_t sign_size = is_at(0, is_print ? "-" : "-+") ? 1 : 0;
      if (num_open_brackets == 0 && rest_.substr(sign_size).starts_with(closer)) {
        emit(is_print ? TokenKind::print_end : TokenKind::block_end, closer);
        const char sign = advance(sign_size + 2).front();
        if (sign == '-' || !is_print) trim_after_block(sign);
        return;
      }
      if (is_at(0, "([{")) ++num_open_brackets;
      if (is_at(0, ")]}")) --num_open_brackets;
      take_token();
    }
  }

  void take_token() {
    if (is_at(0, "'\"")) return take_string();
    if (is_at(0, kDigits)) return take_number();
    if (const size_t size = name_size()) return emit(TokenKind::name, advance(size));
    for (const std::string_view symbol : {"//", "**", "==", "!=", "<=", ">="}) {
      if (accept(symbol)) return emit(TokenKind::symbol, symbol);
    }
    if (!is_at(0, "+-*/%~[](){}<>=.:|,")) fail_at(line_, fmt::format("unexpected '{}'", take_first(rest_)));
    emit(TokenKind::symbol, advance(1));
  }

  size_t name_size() const {
    std::string_view after = rest_;
    while (!after.empty() && (after.front() == '_' || is_alphanumeric(decode(after)))) take_first(after);
    return rest_.size() - after.size();
  }

  void take_number() {
    const auto digits_end = [&](size_t offset) { return rest_.find_first_not_of("0123456789_", offset); };
    if (is_at(0, "0") && is_at(1, "xXoObB")) {
      return emit(TokenKind::integer, replace(advance(name_size()), "_", ""));
    }
    const size_t whole_end = digits_end(0);
    size_t end = whole_end;
    if (*(rest_.data() - 1) != '.') {  // items.0.1 is two lookups
      if (is_at(end, ".") && is_at(end + 1, kDigits)) end = digits_end(end + 1);
      if (is_at(end, "eE")) {
        const size_t exponent = end + (is_at(end + 1, "+-") ? 2 : 1);
        if (is_at(exponent, kDigits)) end = digits_end(exponent);
      }
    }
    emit(end == whole_end ? TokenKind::integer : TokenKind::floating, replace(advance(end), "_", ""));
  }

  void take_string() {
    const int line = line_;
    const std::string_view quote = advance(1);
    std::string text;
    while (!accept(quote)) {
      if (rest_.empty()) fail_at(line, "this string never ends");
      text += accept("\\") ? take_escape() : std::string(advance(1));
    }
    tokens_.push_back({TokenKind::string, std::move(text), line});
  }

  // What follows a backslash, by Python's rules.
  std::string take_escape() {
    constexpr std::string_view kLetters = "ntrabfv\\'\"";
    constexpr std::string_view kMeanings = "\n\t\r\a\b\f\v\\'\"";
    if (is_at(0, kLetters)) return {kMeanings[kLetters.find(advance(1))]};
    if (accept("\n")) return "";
    if (accept("x")) return take_code_point(2, 16);
    if (accept("u")) return take_code_point(4, 16);
    if (accept("U")) return take_code_point(8, 16);
    if (is_at(0, "N")) fail_at(line_, "the escape \\N is not supported");
    const size_t num_octal = std::min<size_t>(rest_.substr(0, 3).find_first_not_of("01234567"), 3);
    return num_octal > 0 ? take_code_point(num_octal, 8) : "\\";
  }

  std::string take_code_point(size_t num_digits, int base) {
    const std::string_view digits = advance(num_digits);
    uint32_t code_point = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code_point, base).ptr;
    const bool is_character = code_point < 0xD800 || (code_point >= 0xE000 && code_point <= 0x10FFFF);
    if (end != digits.data() + digits.size() || !is_character) {
      fail_at(line_, "an escape in this string is not a character");
    }
    return encode(code_point);
  }

  std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  if (!tokenization::is_utf8(source)) throw Error("it is not UTF-8 text");
  std::string text = replace(replace(source, "\r\n", "\n"), "\r", "\n");
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text).run();
}

void fail_at(int line, std::string_view message) { throw Error("line {}: {}", line, message); }

}  // namespace moraine::jinja
