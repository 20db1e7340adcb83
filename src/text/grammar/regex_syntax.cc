#include "text/grammar/regex_syntax.h"

#include <algorithm>
#include <optional>

#include "text/tokenizer/unicode.h"

namespace moraine::grammar {
namespace {

CharSet only(char32_t one) { return {{one, one}}; }

// Dialects differ on whether these are spaces, so they are written neither for \s nor for \S or [^\s].
CharSet with_disputed_spaces(CharSet chars) {
  chars.insert(chars.end(), {{0x1C, 0x1F}, {0x85, 0x85}, {0xFEFF, 0xFEFF}});
  return chars;
}

std::optional<CharSet> class_named(char32_t letter) {
  switch (letter) {
    case 'd': return CharSet{{'0', '9'}};
    case 'w': return CharSet{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    case 's':
      return CharSet{{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
                     {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}};
    case 'D':
    case 'W': return complement(*class_named(letter - 'A' + 'a'));
    case 'S': return complement(with_disputed_spaces(*class_named('s')));
    default: return std::nullopt;
  }
}

class RegexParser {
 public:
  RegexParser(std::string_view pattern, bool has_rules, Budget& budget)
      : text_(code_points(pattern)), rest_(text_), has_rules_(has_rules), budget_(budget) {}

  Regex whole() {
    Regex regex = choice(0);
    if (!rest_.empty()) throw Error("a ) closes nothing");
    return regex;
  }

 private:
  using Kind = Regex::Kind;

  bool take(std::u32string_view start) {
    if (!rest_.starts_with(start)) return false;
    rest_.remove_prefix(start.size());
    return true;
  }

  char32_t take_any() {
    if (rest_.empty()) throw Error("it ends inside a group, a class or an escape");
    const char32_t next = rest_.front();
    rest_.remove_prefix(1);
    return next;
  }

  Regex choice(int depth) {
    if (depth > kMaxNesting) throw Error("its groups nest deeper than {} levels", kMaxNesting);
    Regex regex{Kind::choice, std::vector<Regex>(1)};
    while (!rest_.empty() && rest_.front() != ')') {
      if (take(U"|")) {
        regex.parts.emplace_back();
      } else {
        regex.parts.back().parts.push_back(repeated(atom(depth)));
      }
    }
    return regex;
  }

  Regex atom(int depth) {
    const auto one_of = [](const CharSet& chars) { return Regex{Kind::chars, {}, normalized(chars)}; };
    if (take(U"^") || take(U"\\A")) return {Kind::text_start};
    if (take(U"$") || take(U"\\z") || take(U"\\Z")) return {Kind::text_end};
    if (counts()) throw Error("a quantifier has nothing to repeat");
    switch (const char32_t next = take_any()) {
      case '(': return group(depth);
      case '[': return one_of(bracketed());
      case '.': return one_of(complement({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}));
      case '\\': return one_of(escaped());
      default: return one_of(only(next));
    }
  }

  Regex group(int depth) {
    Regex regex;
    if (has_rules_ && take(U"?&")) {
      regex = {.kind = Kind::rule, .rule = decimal().value()};
    } else if (take(U"?=")) {
      regex.kind = Kind::ahead;
    } else if (take(U"?!")) {
      regex.kind = Kind::not_ahead;
    } else if (take(U"?<=") || take(U"?<!")) {
      throw Error("a look-behind is not supported");
    } else if (take(U"?<") || take(U"?P<")) {
      while (take_any() != '>') {
      }
    } else if (!take(U"?:") && take(U"?")) {
      throw Error("flags and other groups that start with (? are not supported");
    }
    regex.parts.push_back(choice(depth + 1));
    take_any();
    return regex;
  }

  Regex repeated(Regex once) {
    const std::optional<std::pair<int, int>> range = counts();
    if (!range) return once;
    if (range->first > range->second) throw Error("a quantifier's numbers are out of order");
    take(U"?");  // laziness does not change what matches
    Regex regex{.kind = Kind::repeat, .min = range->first, .max = range->second};
    regex.parts.push_back(std::move(once));
    return regex;
  }

  std::optional<std::pair<int, int>> counts() {
    if (take(U"*")) return std::pair(0, kUnbounded);
    if (take(U"+")) return std::pair(1, kUnbounded);
    if (take(U"?")) return std::pair(0, 1);
    const std::u32string_view before = rest_;
    if (take(U"{")) {
      const std::optional<int> min = decimal();
      const std::optional<int> max = take(U",") ? decimal() : min;
      if ((min || max) && take(U"}")) return std::pair(min.value_or(0), max.value_or(kUnbounded));
    }
    rest_ = before;  // any other brace is a character
    return std::nullopt;
  }

  std::optional<int> decimal() {
    std::optional<int> number;
    while (!rest_.empty() && rest_.front() >= '0' && rest_.front() <= '9') {
      number = std::min<int64_t>(int64_t{10} * number.value_or(0) + (take_any() - '0'), kUnbounded - 1);
    }
    return number;
  }

  CharSet bracketed() {
    const bool is_negated = take(U"^");
    const auto member = [this] {
      if (rest_.starts_with(U"[:")) throw Error("a class such as [:alpha:] is not supported");
      return take(U"\\") ? escaped() : only(take_any());
    };
    const auto is_single = [](const CharSet& set) { return set.size() == 1 && set[0].first == set[0].last; };
    CharSet chars;
    bool names_spaces = false;
    while (!take(U"]")) {
      names_spaces |= rest_.starts_with(U"\\s") || rest_.starts_with(U"\\S");
      CharSet next = member();
      if (is_single(next) && !rest_.starts_with(U"-]") && take(U"-")) {
        const CharSet last = member();
        if (!is_single(last) || last[0].last < next[0].first) throw Error("a class has a bad range");
        next[0].last = last[0].last;
      }
      chars.insert(chars.end(), next.begin(), next.end());
    }
    return is_negated ? complement(names_spaces ? with_disputed_spaces(chars) : chars) : chars;
  }

  CharSet escaped() {
    const char32_t letter = take_any();
    if (const std::optional<CharSet> named = class_named(letter)) return *named;
    if (const size_t at = std::u32string_view(U"tnvfr").find(letter); at != std::u32string_view::npos) {
      return only('\t' + at);
    }
    if (letter == 'p') return property();
    if (letter == 'P') return complement(property());
    if (letter == '0') return only(0);
    if (letter == 'x') return only(hexadecimal(2));
    if (letter == 'u') return only(unicode_escape());
    if (letter < 0x80 && std::isalnum(static_cast<int>(letter)) != 0) {
      throw Error("\\{} is not supported", static_cast<char>(letter));
    }
    return only(letter);
  }

  // {L}, or {Script=Greek}
  CharSet property() {
    constexpr size_t kStepsPerProperty = 10'000;
    budget_.spend(kStepsPerProperty);
    if (!take(U"{")) throw Error("\\p needs a name in braces");
    std::string name;
    while (!take(U"}")) name += static_cast<char>(std::min<char32_t>(take_any(), '~'));
    std::optional<CharSet> chars = tokenization::unicode_property(name.substr(name.find('=') + 1));
    if (!chars) throw Error("\\p{{{:.40}}} is not supported", name);
    return *std::move(chars);
  }

  char32_t unicode_escape() {
    const char32_t unit = hexadecimal(4);
    if (unit < 0xD800 || unit > 0xDBFF || !take(U"\\u")) return unit;
    return 0x10000 + ((unit & 0x3FF) << 10) + (hexadecimal(4) & 0x3FF);
  }

  char32_t hexadecimal(int num_digits) {
    char32_t number = 0;
    for (int i = 0; i < num_digits; ++i) {
      const size_t digit = std::u32string_view(U"0123456789abcdefABCDEF").find(take_any());
      if (digit == std::u32string_view::npos) {
        throw Error("an escape needs {} hexadecimal digits", num_digits);
      }
      number = 16 * number + (digit < 16 ? digit : digit - 6);
    }
    return number;
  }

  std::u32string text_;
  std::u32string_view rest_;
  bool has_rules_;
  Budget& budget_;
};

}  // namespace

Regex parse_regex(std::string_view pattern, Budget& budget) {
  return RegexParser(pattern, false, budget).whole();
}

Regex parse_rule_body(std::string_view pattern, Budget& budget) {
  return RegexParser(pattern, true, budget).whole();
}

}  // namespace moraine::grammar
