#include "text/grammar/gbnf.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/utf8.h"

namespace moraine::grammar {
namespace {

constexpr std::string_view kDefinedAs = "::=";

class GbnfParser {
 public:
  GbnfParser(std::string_view text, GbnfDialect dialect) : text_(text), rest_(text), dialect_(dialect) {}

  RuleSet whole() && {
    rules_.number_of("root");
    try {
      take_here(kByteOrderMark);
      for (skip_space(); !rest_.empty(); skip_space()) rule();
    } catch (const Error& error) {
      throw Error("line {}: {}", 1 + std::ranges::count(text_.substr(0, rest_.data() - text_.data()), '\n'),
                  error.what());
    }
    rules_.require_definitions();
    return std::move(rules_);
  }

 private:
  using Kind = Regex::Kind;

  void skip(size_t count) { rest_.remove_prefix(std::min(count, rest_.size())); }

  // A rule ends where the next one begins, so line breaks are space too.
  void skip_space() {
    for (skip(rest_.find_first_not_of(" \t\r\n")); rest_.starts_with('#');
         skip(rest_.find_first_not_of(" \t\r\n"))) {
      skip(rest_.find_first_of("\r\n"));
    }
  }

  bool take_here(std::string_view start) {
    if (!rest_.starts_with(start)) return false;
    skip(start.size());
    return true;
  }

  bool take(std::string_view start) {
    skip_space();
    return take_here(start);
  }

  [[noreturn]] void expected(std::string_view what) const {
    if (rest_.empty()) throw Error("expected {} before the end", what);
    throw Error("expected {} before {:.20}", what, rest_.substr(0, rest_.find_first_of("\r\n")));
  }

  void expect(std::string_view start) {
    if (!take(start)) expected(start);
  }

  // Empty if none stands here.
  std::string name() {
    const auto is_in_name = [&](const char& byte) {
      const bool takes_dot = dialect_ == GbnfDialect::xgrammar && &byte != rest_.data();
      return std::isalnum(static_cast<uint8_t>(byte)) != 0 || byte == '-' || byte == '_' ||
             (byte == '.' && takes_dot);
    };
    std::string found(rest_.begin(), std::ranges::find_if_not(rest_, is_in_name));
    skip(found.size());
    return found;
  }

  void rule() {
    const std::string defined = name();
    if (defined.empty()) expected("the name of a rule");
    expect(kDefinedAs);
    if (dialect_ == GbnfDialect::xgrammar && rules_.defines(defined)) {
      throw Error("{:.100} is defined twice", defined);
    }
    rules_.define(defined, alternatives(0));
  }

  bool sequence_ends() {
    skip_space();
    const std::string_view before = rest_;
    const bool ends = rest_.empty() || rest_.starts_with(')') || (!name().empty() && take(kDefinedAs));
    rest_ = before;
    return ends;
  }

  Regex alternatives(int depth) {
    if (depth > kMaxNesting) throw Error("its groups nest deeper than {} levels", kMaxNesting);
    Regex regex{Kind::choice, std::vector<Regex>(1)};
    while (!sequence_ends()) {
      if (take("|")) {
        regex.parts.emplace_back();
      } else {
        regex.parts.back().parts.push_back(repeated(atom(depth)));
      }
    }
    return regex;
  }

  Regex atom(int depth) {
    if (take("\"")) return literal();
    if (take("[")) return {Kind::chars, {}, bracketed()};
    if (take(".")) return {Kind::chars, {}, every_char()};
    if (take("(")) {
      const bool is_hint = take_here("=");  // of xgrammar's, about what follows the rule anyway
      Regex group = alternatives(depth + 1);
      expect(")");
      return is_hint ? Regex() : std::move(group);
    }
    if (rest_.starts_with('<') || rest_.starts_with("!<")) {
      throw Error("a token such as {:.20} is not supported; write its text in quotes", rest_);
    }
    const std::string named = name();
    if (named.empty()) expected("a string, a class, a group or a name");
    return {.kind = Kind::rule, .rule = rules_.number_of(named)};
  }

  Regex literal() {
    Regex regex;
    while (!take_here("\"")) {
      const char32_t one = character("\"");
      regex.parts.push_back({Kind::chars, {}, normalized({{one, one}})});
    }
    return regex;
  }

  CharSet bracketed() {
    const bool is_negated = take_here("^");
    CharSet chars;
    while (!take_here("]")) {
      const char32_t first = character("]");
      const char32_t last = !rest_.starts_with("-]") && take_here("-") ? character("]") : first;
      if (last < first) throw Error("a class has a bad range");
      chars.push_back({first, last});
    }
    return is_negated ? complement(chars) : normalized(chars);
  }

  char32_t character(std::string_view closer) {
    if (rest_.empty()) expected(closer);
    if (rest_.size() > 1 && take_here("\\")) return escaped();
    const size_t size = std::find_if_not(rest_.begin() + 1, rest_.end(), is_continuation) - rest_.begin();
    const char32_t one = code_points(rest_.substr(0, size)).front();
    skip(size);
    return one;
  }

  char32_t escaped() {
    if (take_here("x")) return hexadecimal(dialect_ == GbnfDialect::llama_cpp ? 2 : 0);
    if (take_here("u")) return hexadecimal(4);
    if (take_here("U")) return hexadecimal(8);
    if (take_here("0")) return 0;
    if (take_here("e")) return 0x1B;
    const char letter = rest_.front();
    const size_t control = std::string_view("abtnvfr").find(letter);
    if (control == std::string_view::npos && std::ispunct(static_cast<uint8_t>(letter)) == 0) {
      throw Error("\\{:.1} is no escape", rest_);
    }
    skip(1);
    return control == std::string_view::npos ? letter : '\a' + control;
  }

  // With 0, of any number of digits.
  char32_t hexadecimal(size_t num_digits) {
    const std::string_view digits = num_digits == 0 ? rest_ : rest_.substr(0, num_digits);
    uint32_t number = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number, 16);
    const size_t num_read = end - digits.data();
    if (error != std::errc() || num_read < num_digits || number > every_char().back().last) {
      expected("the hexadecimal digits of a character");
    }
    skip(num_read);
    return number;
  }

  Regex repeated(Regex regex) {
    constexpr int kMaxQuantifiers = 4;
    for (int num_read = 0; const std::optional<std::pair<int, int>> range = counts(); ++num_read) {
      if (num_read == kMaxQuantifiers) {
        throw Error("more than {} quantifiers follow each other", kMaxQuantifiers);
      }
      Regex outer{.kind = Kind::repeat, .min = range->first, .max = range->second};
      outer.parts.push_back(std::move(regex));
      regex = std::move(outer);
    }
    return regex;
  }

  std::optional<std::pair<int, int>> counts() {
    if (take("*")) return std::pair(0, kUnbounded);
    if (take("+")) return std::pair(1, kUnbounded);
    if (take("?")) return std::pair(0, 1);
    if (!take("{")) return std::nullopt;
    const int min = decimal();
    const bool has_comma = take(",");
    if (take("}")) return std::pair(min, has_comma ? kUnbounded : min);
    if (!has_comma) expected("}");
    const int max = decimal();
    expect("}");
    if (max < min) throw Error("a quantifier's numbers are out of order");
    return std::pair(min, max);
  }

  int decimal() {
    skip_space();
    int number = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (error != std::errc() || number < 0) expected("a number of repetitions");
    skip(end - rest_.data());
    return number;
  }

  std::string_view text_;
  std::string_view rest_;
  GbnfDialect dialect_;
  RuleSet rules_;
};

}  // namespace

RuleSet parse_gbnf(std::string_view grammar, GbnfDialect dialect) {
  refuse_long_source(grammar);
  return GbnfParser(grammar, dialect).whole();
}

// By the first colon outside a comment.
bool looks_like_gbnf(std::string_view grammar) {
  while (!grammar.empty()) {
    const size_t sign = std::min(grammar.find_first_of(":#/"), grammar.size());
    grammar.remove_prefix(sign);
    if (grammar.starts_with(':')) return grammar.starts_with(kDefinedAs);
    grammar.remove_prefix(std::min(grammar.find('\n'), grammar.size()));
  }
  return true;
}

}  // namespace moraine::grammar
