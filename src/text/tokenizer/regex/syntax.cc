#include "text/tokenizer/regex/syntax.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "base/error.h"
#include "text/tokenizer/limits.h"
#include "text/tokenizer/utf8.h"

namespace moraine::tokenization {
namespace {

using grammar::complement;

CharSet united(CharSet a, const CharSet& b) {
  a.insert(a.end(), b.begin(), b.end());
  return grammar::normalized(a);
}

CharSet intersected(const CharSet& a, const CharSet& b) {
  return complement(united(complement(a), complement(b)));
}

CharSet only(char32_t code_point) { return {{code_point, code_point}}; }

[[noreturn]] void refuse_construct(std::string_view construct) {
  throw Error("it uses {:.100}, which is not supported", construct);
}

CharSet in_any_case(CharSet chars) {
  if (!intersected(intersected(chars, word_chars()), complement({{0, 0x7F}})).empty()) {
    refuse_construct("(?i) on letters beyond ASCII");
  }
  const CharClass given(chars);
  for (char32_t upper = 'A', lower = 'a'; upper <= 'Z'; ++upper, ++lower) {
    if (!given.contains(upper) && !given.contains(lower)) continue;
    chars.insert(chars.end(), {{upper, upper}, {lower, lower}});
    if (lower == 'k') chars.push_back({U'\u212A', U'\u212A'});  // the Kelvin sign
    if (lower == 's') chars.push_back({U'\u017F', U'\u017F'});  // the long s
  }
  return chars;
}

// What is shorthand for something else. A pattern never meets an empty text, where ^ would differ.
constexpr auto kShorthands = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"^", R"((?<![^\n])(?=\O))"},
    {"$", R"((?![^\n]))"},
    {R"(\A)", R"((?<!\O))"},
    {R"(\z)", R"((?!\O))"},
    {R"(\Z)", R"((?=\n?\z))"},
    {R"(\b)", R"((?<=\w)(?!\w)|(?<!\w)(?=\w))"},
    {R"(\B)", R"((?!\b))"},
    {R"(\R)", R"((?>\r\n|[\n-\r\x{85}\x{2028}\x{2029}]))"},
    {R"(\N)", R"([^\n])"},
    {R"(\O)", R"([\x{0}-\x{10FFFF}])"},
    // Outside a class, these two go by a table of Latin-1 that has a few more.
    {R"(\w)", R"([\w²³¹¼½¾])"},
    {R"(\W)", R"([^\w²³¹¼½¾])"},
});

constexpr auto kGroupKinds = std::to_array<std::pair<std::string_view, Syntax::Kind>>({
    {"?=", Syntax::Kind::ahead},
    {"?!", Syntax::Kind::not_ahead},
    {"?<=", Syntax::Kind::behind},
    {"?<!", Syntax::Kind::not_behind},
    {"?>", Syntax::Kind::atomic},
});

class PatternParser {
 public:
  Syntax parse(std::string_view source) {
    const std::string_view outer_rest = std::exchange(rest_, source);
    Syntax whole = alternatives({});
    if (!rest_.empty()) throw Error("it has a ) that closes nothing");
    rest_ = outer_rest;
    return whole;
  }

 private:
  struct Flags {
    bool ignores_case = false;
    bool dot_takes_newline = false;
  };

  bool take(std::string_view prefix) {
    const bool is_there = rest_.starts_with(prefix);
    if (is_there) rest_.remove_prefix(prefix.size());
    return is_there;
  }

  char32_t take_character() {
    if (rest_.empty()) throw Error("it ends too soon");
    const auto [code_point, num_bytes] = first_code_point(rest_);
    rest_.remove_prefix(num_bytes);
    return code_point;
  }

  std::optional<uint32_t> take_number(int base, size_t max_digits = 8) {
    const std::string_view digits = rest_.substr(0, max_digits);
    uint32_t number = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base);
    rest_.remove_prefix(end - digits.data());
    return error == std::errc() ? std::optional(number) : std::nullopt;
  }

  void descend() {
    if (++depth_ > kMaxPatternDepth) throw Error("it has more than {} levels", kMaxPatternDepth);
  }

  Syntax alternatives(Flags flags) {
    descend();
    Syntax choice{Syntax::Kind::choice};
    do {
      Syntax& sequence = choice.parts.emplace_back();
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
        sequence.parts.push_back(repeated(atom(flags)));
      }
    } while (take("|"));
    --depth_;
    return choice;
  }

  // Null, with nothing taken, where a brace stands for itself.
  std::optional<Syntax> take_interval() {
    const std::string_view start = rest_;
    if (!take("{")) return std::nullopt;
    const std::optional<uint32_t> min = take_number(10);
    const bool is_range = take(",");
    const std::optional<uint32_t> max = is_range ? take_number(10) : min;
    if (!take("}") || (!min && !max)) {
      rest_ = start;
      return std::nullopt;
    }
    if (min && max && *min > *max) refuse_construct("{n,m} with n above m");
    // {n}? is an optional repeat, not a lazy one; and a + after any of these repeats it again.
    return Syntax{.kind = Syntax::Kind::repeat,
                  .min = static_cast<int>(min.value_or(0)),
                  .max = static_cast<int>(max.value_or(Syntax::kUnbounded)),
                  .is_lazy = is_range && take("?")};
  }

  Syntax repeated(Syntax part) {
    const auto wrap = [&](Syntax outer) {
      outer.parts.push_back(std::move(part));
      part = std::move(outer);
    };
    for (int count = 0; count <= 2; ++count) {
      if (const char sign = rest_.empty() ? '\0' : rest_[0]; take("?") || take("*") || take("+")) {
        wrap({.kind = Syntax::Kind::repeat,
              .min = sign == '+' ? 1 : 0,
              .max = sign == '?' ? 1 : Syntax::kUnbounded,
              .is_lazy = take("?")});
        if (!part.is_lazy && take("+")) wrap({Syntax::Kind::atomic});
      } else if (std::optional<Syntax> interval = take_interval()) {
        wrap(std::move(*interval));
      } else {
        return part;
      }
    }
    refuse_construct("three repeats in a row");
  }

  Syntax atom(Flags flags) {
    for (const auto& [shorthand, meaning] : kShorthands) {
      if (take(shorthand)) return parse(meaning);
    }
    if (take(".")) return parse(flags.dot_takes_newline ? R"(\O)" : R"(\N)");
    if (take(R"(\G)")) return {Syntax::Kind::search_start};
    if (take("(")) return group(flags);
    if (take("?") || take("*") || take("+") || take_interval()) throw Error("it has a repeat of nothing");
    if (++num_classes_ > kMaxPatternClasses) {
      throw Error("it has more than {} characters and classes", kMaxPatternClasses);
    }
    if (take("[")) return {.kind = Syntax::Kind::chars, .chars = bracketed(flags)};
    if (std::optional<CharSet> chars = take_class_escape()) {
      return {.kind = Syntax::Kind::chars, .chars = std::move(*chars)};
    }
    if (flags.ignores_case) refuse_ligatures();
    const CharSet chars = only(take_literal());
    return {.kind = Syntax::Kind::chars, .chars = flags.ignores_case ? in_any_case(chars) : chars};
  }

  // Each of these would also match one character, such as ß.
  void refuse_ligatures() const {
    std::string pair(rest_.substr(0, 2));
    for (char& c : pair) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    for (const char* ligature : {"ss", "st", "ff", "fi", "fl"}) {
      if (pair == ligature) refuse_construct("(?i) on " + pair);
    }
  }

  Syntax group(Flags flags) {
    const auto* special = std::ranges::find_if(kGroupKinds, [&](const auto& one) { return take(one.first); });
    if (special == kGroupKinds.end() && take("?")) {
      const std::string opening = fmt::format("(?{:.1}", rest_);
      for (bool is_on = true; !take(":");) {
        // Flags without a group of their own make one of all that follows, further alternatives too.
        if (take(")")) return alternatives(flags);
        if (take("-")) {
          is_on = false;
        } else if (take("i")) {
          flags.ignores_case = is_on;
        } else if (take("m")) {
          flags.dot_takes_newline = is_on;
        } else {
          refuse_construct(opening);
        }
      }
    }
    Syntax inside = alternatives(flags);
    if (!take(")")) throw Error("it lacks a closing parenthesis");
    if (special != kGroupKinds.end()) inside.kind = special->second;
    return inside;
  }

  // After the opening bracket.
  CharSet bracketed(Flags flags) {
    descend();
    const bool is_negated = take("^");
    CharSet chars = class_members(take("]") ? only(']') : CharSet());
    while (take("&&")) chars = intersected(chars, class_members({}));
    take("]");
    if (flags.ignores_case) chars = in_any_case(chars);
    --depth_;
    return is_negated ? complement(chars) : chars;
  }

  CharSet class_members(CharSet chars) {
    const auto take_dash = [&] { return !rest_.starts_with("-]") && !rest_.starts_with("-&&") && take("-"); };
    while (!rest_.starts_with(']') && !rest_.starts_with("&&")) {
      if (rest_.starts_with("[:")) refuse_construct("a POSIX class");
      if (const std::optional<CharSet> more = take("[") ? bracketed({}) : take_class_escape()) {
        if (take_dash()) refuse_construct("a range that starts at a class");
        chars = united(std::move(chars), *more);
        continue;
      }
      const char32_t first = take_literal();
      const bool is_range = take_dash();
      if (is_range && rest_.starts_with('[')) refuse_construct("a range that ends at a class");
      const char32_t last = is_range ? take_literal() : first;
      if (last < first) throw Error("it has a range that ends before it starts");
      chars.push_back({first, last});
    }
    return chars;
  }

  std::optional<CharSet> take_class_escape() {
    if (rest_.size() < 2 || rest_[0] != '\\' || rest_.find_first_of("sSdDhHwWpP", 1) != 1) {
      return std::nullopt;
    }
    const char letter = rest_[1];
    rest_.remove_prefix(2);
    CharSet chars;
    switch (std::tolower(letter)) {
      case 's': chars = *unicode_property("White_Space"); break;
      case 'd': chars = *unicode_property("Nd"); break;
      case 'h': chars = {{'0', '9'}, {'A', 'F'}, {'a', 'f'}}; break;
      case 'w': chars = word_chars(); break;
      default: chars = property();
    }
    return std::isupper(letter) != 0 ? complement(chars) : chars;
  }

  CharSet property() {
    if (!take("{")) refuse_construct(R"(\p without braces)");
    const bool is_negated = take("^");
    const std::string_view name = rest_.substr(0, rest_.find('}'));
    rest_.remove_prefix(name.size());
    const std::optional<CharSet> chars = unicode_property(name);
    if (!chars || !take("}")) refuse_construct(fmt::format(R"(\p{{{}}})", name));
    return is_negated ? complement(*chars) : *chars;
  }

  char32_t take_literal() {
    const std::string_view start = rest_;
    if (!take("\\")) return take_character();
    const char32_t letter = take_character();
    if (letter > 0x7F || std::isalnum(static_cast<int>(letter)) == 0) return letter;
    if (const size_t index = std::u32string_view(U"tnvfrae").find(letter); index != std::string_view::npos) {
      return U"\t\n\v\f\r\a\x1B"[index];
    }
    std::optional<uint32_t> number;
    if (letter == 'u') {
      number = take_number(16, 4);
    } else if (letter == 'x' && take("{")) {
      number = take_number(16);
      if (!take("}")) number.reset();
    } else if (letter == 'x') {
      number = take_number(16, 2);
      if (number > 0x7FU) number.reset();  // it would be a byte, not a character
    }
    if (!number) refuse_construct(start.substr(0, start.size() - rest_.size()));
    return *number;
  }

  std::string_view rest_;
  size_t depth_ = 0;
  size_t num_classes_ = 0;
};

void check_pattern_size(std::string_view source) {
  if (source.size() > kMaxPatternBytes) throw Error("it is longer than {} bytes", kMaxPatternBytes);
}

}  // namespace

Syntax parse_pattern(std::string_view source) {
  check_pattern_size(source);
  return PatternParser().parse(source);
}

Syntax literal_syntax(std::string_view text) {
  check_pattern_size(text);
  Syntax sequence;
  for (const char32_t code_point : grammar::code_points(text)) {
    sequence.parts.push_back({.kind = Syntax::Kind::chars, .chars = only(code_point)});
  }
  return sequence;
}

}  // namespace moraine::tokenization
