#include "text/grammar/lark.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>
#include <set>
#include <span>
#include <vector>

#include "base/json.h"
#include "text/grammar/keywords.h"
#include "text/tokenizer/utf8.h"

namespace moraine::grammar {
namespace {

constexpr const char* kStart = "start";
constexpr const char* kIgnored = "%ignore";  // stands for what may follow any terminal of a rule

// A stretch of a pattern, or a name that stands for one.
struct Piece {
  std::string text;
  bool is_name = false;
};

using Sequence = std::vector<Piece>;
using Definitions = std::map<std::string, std::vector<Sequence>>;  // the alternatives of each name

bool is_letter_or_digit(char byte) { return std::isalnum(static_cast<uint8_t>(byte)) != 0; }

bool names_a_terminal(std::string_view name) {
  return std::ranges::none_of(name, [](char byte) { return byte >= 'a' && byte <= 'z'; });
}

std::string common_terminal(const std::string& name) {
  static const std::string decimal = R"(\d+\.\d*|\.\d+)";
  static const std::string real = R"(\d+[eE][+-]?\d+|(?:)" + decimal + R"()(?:[eE][+-]?\d+)?)";
  static const std::map<std::string, std::string> patterns = {
      {"DIGIT", R"(\d)"},
      {"HEXDIGIT", R"([\da-fA-F])"},
      {"INT", R"(\d+)"},
      {"SIGNED_INT", R"([+-]?\d+)"},
      {"DECIMAL", decimal},
      {"FLOAT", real},
      {"SIGNED_FLOAT", "[+-]?(?:" + real + ")"},
      {"NUMBER", real + R"(|\d+)"},
      {"SIGNED_NUMBER", "[+-]?(?:" + real + R"(|\d+))"},
      {"ESCAPED_STRING", R"("(?:[^"\\\n]|\\[^\n])*")"},
      {"LCASE_LETTER", "[a-z]"},
      {"UCASE_LETTER", "[A-Z]"},
      {"LETTER", "[a-zA-Z]"},
      {"WORD", "[a-zA-Z]+"},
      {"CNAME", R"([a-zA-Z_]\w*)"},
      {"WS_INLINE", R"([ \t]+)"},
      {"WS", R"([ \t\f\r\n]+)"},
      {"CR", R"(\r)"},
      {"LF", R"(\n)"},
      {"NEWLINE", R"((?:\r?\n)+)"},
      {"SH_COMMENT", R"(#[^\n]*)"},
      {"CPP_COMMENT", R"(//[^\n]*)"},
      {"C_COMMENT", R"(/\*(?:[^*]|\*+[^*/])*\*+/)"},
      {"SQL_COMMENT", R"(--[^\n]*)"},
  };
  if (!patterns.contains(name)) throw Error("common.{:.100} is not one of Lark's terminals", name);
  return patterns.at(name);
}

// ECMAScript's dot takes fewer characters, and its classes may be empty.
std::string as_ecmascript(std::string_view regex, bool dot_takes_line_breaks, Budget& budget) {
  std::string pattern;
  size_t first_member = 0;  // of the class that is open, if one is
  for (size_t i = 0; i < regex.size(); ++i) {
    if (regex[i] == '\\') {
      pattern += regex.substr(i++, 2);
    } else if (regex[i] == '.' && first_member == 0) {
      pattern += dot_takes_line_breaks ? "[^]" : R"([^\n])";
    } else if (regex[i] == ']' && first_member > 0 && i == first_member) {
      pattern += R"(\])";
    } else {
      if (regex[i] == '[' && first_member == 0) {
        first_member = i + (regex.substr(i).starts_with("[^") ? 2 : 1);
      }
      if (regex[i] == ']') first_member = 0;
      pattern += regex[i];
    }
  }
  parse_regex(pattern, budget);  // so that a stray bracket cannot close the group around it
  return "(?:" + pattern + ")";
}

// Of what follows \U.
void append_long_escape(std::string_view digits, std::string& pattern) {
  uint32_t code_point = 0;
  const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code_point, 16).ptr;
  if (end != digits.data() + 8 || code_point > every_char().back().last) {
    throw Error("\\U needs the 8 hexadecimal digits of a character");
  }
  if (code_point <= UINT16_MAX) {
    pattern += fmt::format("\\u{:04X}", code_point);
  } else {
    tokenization::append_code_point(code_point, pattern);
  }
}

// `text` is what stands between a string's quotes.
std::string pattern_of_literal(std::string_view text, bool ignores_case, char quote = '"') {
  const std::string escapes = std::string(R"(ntrfxu"\)") + quote;
  std::string pattern;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<uint8_t>(text[i]);
    if (byte == '\\' && escapes.find(text[i + 1]) != std::string::npos) {
      const size_t size = 2 + (text[i + 1] == 'x' ? 2 : 0) + (text[i + 1] == 'u' ? 4 : 0);
      pattern += text.substr(i, size);
      i += size - 1;
    } else if (text.substr(i).starts_with("\\U")) {
      append_long_escape(text.substr(i + 2, 8), pattern);
      i += 9;
    } else if (ignores_case && std::isalpha(byte) != 0) {
      pattern += fmt::format("[{:c}{:c}]", std::tolower(byte), std::toupper(byte));
    } else {
      pattern.append(std::ispunct(byte) != 0 ? "\\" : "").push_back(text[i]);
    }
  }
  return pattern;
}

class LarkParser {
 public:
  LarkParser(std::string_view text, Budget& budget) : text_(text), rest_(text), budget_(budget) {
    refuse_long_source(text);
    take(kByteOrderMark);
  }

  Definitions whole() && try {
    for (skip_lines(); !rest_.empty(); skip_lines()) {
      statement();
      if (!take("\n") && !rest_.empty()) throw Error("{:.20} is not supported here", rest_);
    }
    if (!first_rule_.empty()) definitions_.try_emplace(kStart, 1, Sequence{Piece{first_rule_, true}});
    return std::move(definitions_);
  } catch (const Error& error) {
    throw Error("line {}: {}", 1 + std::ranges::count(text_.substr(0, rest_.data() - text_.data()), '\n'),
                error.what());
  }

 private:
  void skip(size_t count) { rest_.remove_prefix(std::min(count, rest_.size())); }

  void skip_blanks() {
    skip(rest_.find_first_not_of(" \t\r"));
    // A backslash joins the next line to this one.
    while (rest_.starts_with('\\')) {
      const size_t end = rest_.find_first_not_of(" \r", 1);
      if (end == std::string_view::npos || rest_[end] != '\n') break;
      skip(rest_.find_first_not_of(" \t\r", end + 1));
    }
    if (rest_.starts_with("//") || rest_.starts_with('#')) skip(rest_.find('\n'));
  }

  void skip_lines() {
    while (take("\n")) {
    }
  }

  bool take(std::string_view start) {
    skip_blanks();
    if (!rest_.starts_with(start)) return false;
    skip(start.size());
    return true;
  }

  void expect(std::string_view start) {
    if (!take(start)) throw Error("expected {} before {:.20}", start, rest_);
  }

  // The letters, digits and underscores that stand right here.
  std::string word() {
    const auto* end =
        std::ranges::find_if(rest_, [](char byte) { return !is_letter_or_digit(byte) && byte != '_'; });
    std::string found(rest_.begin(), end);
    skip(found.size());
    return found;
  }

  std::string name() {
    skip_blanks();
    std::string found = word();
    if (found.empty()) throw Error("expected a name or a number before {:.20}", rest_);
    return found;
  }

  // Up to the closing `quote`, which it passes.
  std::string_view quoted(char quote) {
    size_t size = 0;
    while (size < rest_.size() && rest_[size] != quote) size += rest_[size] == '\\' ? 2 : 1;
    if (size >= rest_.size()) throw Error("a {} is not closed", quote);
    const std::string_view inside = rest_.substr(0, size);
    skip(size + 1);
    return inside;
  }

  void define(const std::string& defined, std::vector<Sequence> choices) {
    if (!definitions_.emplace(defined, std::move(choices)).second) {
      throw Error("{:.100} is defined twice", defined);
    }
  }

  // A priority, and the marks before a name, only choose and shape the tree.
  void statement() {
    in_rule_ = false;
    if (take("%import")) return import_common();
    if (take(kIgnored)) {
      std::ranges::move(alternatives(0), std::back_inserter(definitions_[kIgnored]));
      return;
    }
    if (take("%")) throw Error("%{:.100} is not supported", word());
    take("!");
    take("?");
    const std::string defined = name();
    if (take(".")) {
      take("-");
      name();
    }
    expect(":");
    in_rule_ = !names_a_terminal(defined);
    if (first_rule_.empty() || (in_rule_ && names_a_terminal(first_rule_))) first_rule_ = defined;
    define(defined, alternatives(0));
  }

  void import_common() {
    if (name() != "common") throw Error("only common terminals can be imported");
    const bool is_list = take("(");
    if (!is_list) expect(".");
    do {
      const std::string imported = name();
      define(take("->") ? name() : imported, {Sequence{Piece{common_terminal(imported)}}});
    } while (is_list && take(","));
    if (is_list) expect(")");
  }

  std::vector<Sequence> alternatives(int depth) {
    if (depth > kMaxNesting) throw Error("its groups nest deeper than {} levels", kMaxNesting);
    std::vector<Sequence> choices(1);
    while (true) {
      if (take("->")) name();
      const std::string_view before = rest_;
      skip_lines();
      if (take("|")) {
        choices.emplace_back();
        continue;
      }
      if (depth == 0) rest_ = before;
      skip_blanks();
      if (rest_.empty() || std::string_view("\n)]").find(rest_.front()) != std::string_view::npos) {
        return choices;
      }
      std::ranges::move(repeated(atom(depth)), std::back_inserter(choices.back()));
    }
  }

  Sequence atom(int depth) {
    if (take("(")) return group(depth, ")", ")");
    if (take("[")) return group(depth, "]", ")?");
    Piece piece;
    if (take("\"")) {
      piece.text = literal();
    } else if (take("'")) {  // vLLM's
      piece.text = pattern_of_literal(quoted('\''), false, '\'');
    } else if (take("/")) {
      piece.text = regex();
    } else {
      piece = {name(), true};
    }
    if (!in_rule_ || (piece.is_name && !names_a_terminal(piece.text))) return {piece};
    return {piece, {kIgnored, true}};
  }

  Sequence group(int depth, std::string_view closer, const char* ending) {
    Sequence pieces;
    for (Sequence& choice : alternatives(depth + 1)) {
      pieces.push_back({pieces.empty() ? "(?:" : "|"});
      std::ranges::move(choice, std::back_inserter(pieces));
    }
    expect(closer);
    pieces.push_back({ending});
    return pieces;
  }

  std::string literal() {
    const std::string_view text = quoted('"');
    const bool ignores_case = rest_.starts_with('i');
    if (ignores_case) skip(1);
    if (!take("..")) return pattern_of_literal(text, ignores_case);
    expect("\"");
    return fmt::format("[{}-{}]", pattern_of_literal(text, false), pattern_of_literal(quoted('"'), false));
  }

  std::string regex() {
    const std::string_view text = quoted('/');
    const std::string flags = word();
    if (flags.find_first_not_of("su") != std::string::npos) {
      throw Error("the flags {:.20} of a regular expression are not supported", flags);
    }
    return as_ecmascript(text, flags.find('s') != std::string::npos, budget_);
  }

  Sequence repeated(Sequence once) {
    const std::string counts = quantifier();
    if (counts.empty()) return once;
    once.insert(once.begin(), {"(?:"});
    once.push_back({")" + counts});
    return once;
  }

  std::string quantifier() {
    for (const char* mark : {"?", "*", "+"}) {
      if (take(mark)) return mark;
    }
    std::string counts;
    if (take("~")) {
      counts = name();
      if (take("..")) counts += "," + name();
    } else if (take("{")) {
      counts = quoted('}');
      std::erase(counts, ' ');
    } else {
      return "";
    }
    const bool is_range = counts.find_first_not_of("0123456789,") == std::string::npos &&
                          std::ranges::count(counts, ',') <= 1 &&
                          std::ranges::any_of(counts, is_letter_or_digit);
    if (!is_range) throw Error("{:.20} is not a number of repetitions", counts);
    return "{" + counts + "}";
  }

  std::string_view text_;
  std::string_view rest_;
  Budget& budget_;
  Definitions definitions_;
  std::string first_rule_;
  bool in_rule_ = false;
};

// Puts the pattern of each name in its place. An Error if the rules nest, or that grows too long.
class Inliner {
 public:
  explicit Inliner(const Definitions& definitions) : definitions_(definitions) {}

  std::string pattern_of(const std::string& name) {
    const auto found = definitions_.find(name);
    if (found == definitions_.end() && name == kIgnored) return "";
    if (found == definitions_.end() || !open_.insert(name).second || open_.size() > kMaxNesting) {
      throw Error("{:.100} has no pattern", name);
    }

    // A: A after | before A | core is (before)* (core) (after)*.
    std::string before;
    std::string core;
    std::string after;
    const auto is_itself = [&](const Piece& piece) { return piece.is_name && piece.text == name; };
    for (const std::span<const Piece> choice : found->second) {
      if (!choice.empty() && is_itself(choice.front())) {
        after += "|" + joined(choice.subspan(1));
      } else if (!choice.empty() && is_itself(choice.back())) {
        before += "|" + joined(choice.first(choice.size() - 1));
      } else {
        core += "|" + joined(choice);
      }
    }
    if (core.empty()) throw Error("{:.100} never ends", name);
    open_.erase(name);
    return any_of(before, "*") + any_of(core, name == kIgnored ? "*" : "") + any_of(after, "*");
  }

 private:
  // Each of the `choices` starts with a bar.
  static std::string any_of(std::string_view choices, std::string_view counts) {
    return choices.empty() ? "" : fmt::format("(?:{}){}", choices.substr(1), counts);
  }

  std::string joined(std::span<const Piece> pieces) {
    std::string pattern;
    spend(1);
    for (const Piece& piece : pieces) {
      spend(piece.is_name ? 1 : piece.text.size());
      pattern += piece.is_name ? pattern_of(piece.text) : piece.text;
    }
    return pattern;
  }

  void spend(size_t num_bytes) {
    num_bytes_ += num_bytes;
    if (num_bytes_ > kMaxSchemaBytes) {
      throw Error("it is too complex: written out, it has more than {} bytes", kMaxSchemaBytes);
    }
  }

  const Definitions& definitions_;
  std::set<std::string> open_;
  size_t num_bytes_ = 0;
};

RuleSet rules_of(const Definitions& definitions, Budget& budget) {
  RuleSet rules;
  const auto pattern_of = [&](const Piece& piece) -> std::string {
    if (!piece.is_name) return piece.text;
    if (piece.text == kIgnored && !definitions.contains(kIgnored)) return "";
    return fmt::format("(?&{}){}", rules.number_of(piece.text), piece.text == kIgnored ? "*" : "");
  };
  const auto define = [&](const std::string& name, const std::vector<Sequence>& choices) {
    std::string pattern;
    for (const Sequence& choice : choices) {
      if (&choice != choices.data()) pattern += '|';
      for (const Piece& piece : choice) pattern += pattern_of(piece);
    }
    rules.define(name, parse_rule_body(pattern, budget));
  };
  rules.number_of("%whole");
  define("%whole", {Sequence{{kIgnored, true}, {kStart, true}}});
  for (const auto& [name, choices] : definitions) define(name, choices);
  rules.require_definitions();
  return rules;
}

}  // namespace

RuleSet parse_lark(std::string_view grammar, Budget& budget) {
  return rules_of(LarkParser(grammar, budget).whole(), budget);
}

// Only a pattern can be kept from just a whole closing tag, so rules are the last resort.
Json schema_of_lark(std::string_view grammar) {
  Budget budget;
  const Definitions definitions = LarkParser(grammar, budget).whole();
  try {
    Inliner inliner(definitions);
    const std::string ignored = inliner.pattern_of(kIgnored);
    return {{"type", "string"}, {"pattern", "^" + ignored + inliner.pattern_of(kStart) + "$"}};
  } catch (const Error&) {
    rules_of(definitions, budget);  // which names a mistake, if that is the cause
    return {{"type", "string"}, {kLarkKeyword, grammar}};
  }
}

Json schema_of_regex(std::string_view regex) {
  refuse_long_source(regex);
  Budget budget;
  return {{"type", "string"}, {"pattern", "^" + as_ecmascript(regex, false, budget) + "$"}};
}

}  // namespace moraine::grammar
