#include "text/grammar/answer.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/json.h"
#include "text/grammar/lark.h"
#include "text/grammar/regex.h"
#include "text/grammar/rule_spelling.h"
#include "text/grammar/tagged_arguments.h"

namespace moraine::grammar {
namespace {

bool has_tagged_values(const ToolFormat* format) { return format != nullptr && !format->before_key.empty(); }

Notation notation_of_arguments(const ToolFormat* format) {
  if (has_tagged_values(format)) return Notation::json_without(format->after_value.back());
  return format != nullptr && !format->quote.empty() ? Notation::gemma(format->quote) : Notation();
}

// None of the formats needs to escape it, or takes a part of it for a marker.
bool is_plain_name(std::string_view name) {
  return !name.empty() && std::ranges::none_of(name, [](char byte) {
    return static_cast<uint8_t>(byte) <= ' ' ||
           std::string_view("<>[{`\"\\").find(byte) != std::string_view::npos;
  });
}

}  // namespace

AnswerGrammar::AnswerGrammar(OutputRules rules)
    : rules_(std::move(rules)),
      content_scalars_(grammar_),
      argument_scalars_(grammar_, notation_of_arguments(rules_.format.tools)) {}

void AnswerGrammar::allow_json(const Json& schema) {
  JsonRules json(content_scalars_, schema);
  json.count_rivals("the value", {&schema});
  const Node rule = json.rule_for({&schema});
  json.finish(rule);
  answers_.push_back(grammar_.call(rule, Grammar::kEnd));
}

void AnswerGrammar::allow_matches(std::string_view pattern) {
  const Language matches = whole_matches(pattern, grammar_.budget());
  if (matches.is_empty()) throw Error("no text matches it");
  answers_.push_back(spell(grammar_, matches, {}, Escapes::none, Grammar::kEnd));
}

void AnswerGrammar::allow_choices(std::vector<std::string> choices) {
  if (choices.empty()) throw Error("it has no choices");
  for (const std::string& choice : choices) grammar_.budget().spend(1 + choice.size());
  answers_.push_back(grammar_.one_of(std::move(choices), Grammar::kEnd));
}

void AnswerGrammar::allow_gbnf(std::string_view rules, GbnfDialect dialect) {
  allow_rules(parse_gbnf(rules, dialect));
}

void AnswerGrammar::allow_lark(std::string_view rules) { allow_rules(parse_lark(rules, grammar_.budget())); }

void AnswerGrammar::allow_rules(const RuleSet& rules) {
  const Node rule = spell(grammar_, rules, Language::of_all_texts(0, grammar_.budget()), Escapes::none);
  grammar_.prune();
  if (grammar_.is_dead(rule)) throw Error("no text follows it: its first rule never ends");
  answers_.push_back(grammar_.call(rule, Grammar::kEnd));
}

void AnswerGrammar::allow_call(const std::string& name, const Json& parameters) {
  if (!is_plain_name(name)) throw Error("a name must not be empty, or hold white space or any of <>[{{`\"\\");
  JsonRules json(argument_scalars_, parameters);
  const Node rule =
      has_tagged_values(rules_.format.tools)
          ? tagged_arguments(json, argument_scalars_, *rules_.format.tools, rules_.tools, name, parameters)
          : json.rule_for({&parameters}, kObject);
  json.finish(rule);
  functions_.push_back({name, rule});
}

bool AnswerGrammar::try_to_allow_call(const std::string& name, const Json& parameters) {
  bool is_allowed = true;
  std::swap(grammar_.budget(), budget_of_tries_);
  try {
    allow_call(name, parameters);
  } catch (const Error&) {
    is_allowed = false;
  }
  std::swap(grammar_.budget(), budget_of_tries_);
  return is_allowed;
}

Grammar AnswerGrammar::finish(const MarkerTokens& tokens) && {
  const OutputFormat format = rules_.format;
  Node answer = grammar_.add();
  for (const Node one : answers_) grammar_.link(answer, one);
  HarmonyTurn turn{.answer = answer,
                   .allows_reasoning = format.has_harmony_reasoning(),
                   .start = rules_.start,
                   .marker_tokens = tokens};
  if (format.has_harmony_calls()) {
    turn.functions = functions_;
    turn.allows_text = allows_text_;
  } else {
    add_text_and_calls(answer);
  }
  if (format.is_harmony()) answer = harmony_turn(grammar_, turn);
  const bool reasons_first = format.reasoning != nullptr && !format.has_harmony_reasoning();
  grammar_.start = reasons_first ? after_reasoning(answer, tokens) : answer;
  grammar_.prune();
  return std::move(grammar_);
}

void AnswerGrammar::add_text_and_calls(Node answer) {
  std::vector<Grammar::Exit> calls;
  if (!functions_.empty()) {
    for (const CallSpelling& spelling : rules_.format.tools->spellings) {
      calls.push_back({spelling.opener, loosely(spelling.before_name, calls_in(spelling).first_name)});
      grammar_.link(answer, loosely(spelling.lead, grammar_.text(spelling.opener, calls.back().next)));
    }
  }
  if (allows_text_) grammar_.link(answer, text_before_calls(calls));
}

Node AnswerGrammar::after_reasoning(Node answer, const MarkerTokens& tokens) {
  const Grammar::Exit close{rules_.format.reasoning->close, grammar_.up_to(2, "\n ", answer)};
  const Node reasoning = grammar_.text_until({&close, 1}, false);
  if (rules_.start == OutputStart::in_reasoning) return reasoning;
  const auto opener = tokens.find(rules_.format.reasoning->open);
  if (rules_.start != OutputStart::new_message || opener == tokens.end()) return answer;
  return grammar_.either({answer, grammar_.step(Edge::Kind::token, opener->second, reasoning)});
}

AnswerGrammar::Calls AnswerGrammar::calls_in(const CallSpelling& spelling) {
  const Node name = grammar_.add();
  const Node after = grammar_.either({loosely(spelling.end, Grammar::kEnd)});
  if (rules_.parallel_calls) grammar_.link(after, loosely(spelling.between, name));
  for (const Function& function : functions_) {
    Node rest = loosely(spelling.after_name, grammar_.call(function.arguments, after));
    if (rules_.format.tools->ids == CallIdStyle::numbered_name) {
      const Node number = grammar_.add();
      grammar_.link_bytes(number, '0', '9', grammar_.up_to(3, "0123456789", rest));
      rest = grammar_.text(":", number);
    }
    grammar_.link(name, grammar_.text(function.name, rest));
  }
  return {name, after};
}

// Whatever the parser would take for the start of a call leads into a proper one, or cannot be written.
Node AnswerGrammar::text_before_calls(std::span<const Grammar::Exit> calls) {
  const ToolFormat& format = *rules_.format.tools;
  std::vector<Grammar::Exit> exits;
  for (const std::string_view opener : format.openers) {
    exits.push_back({opener, grammar_.add()});
    for (const auto& [marker, next] : calls) {
      if (marker == opener) grammar_.link(exits.back().next, next);
    }
  }
  const Node text = grammar_.text_until(exits, true);
  return format.unmarked == UnmarkedCalls::none ? text : text_unless(unmarked_leads(), text);
}

AnswerGrammar::Leads AnswerGrammar::unmarked_leads() {
  const ToolFormat& format = *rules_.format.tools;
  const Node dead_end = grammar_.add();
  if (format.unmarked == UnmarkedCalls::objects) return {{" {", dead_end}};  // it is one of the spellings

  // Any other list is text.
  const auto naming = [](std::string_view name) { return fmt::format(R"( [ {{ "name" : "{}")", name); };
  Leads leads = {{R"( [ { "arguments")", dead_end}};
  for (const std::string_view name : rules_.tools.names()) leads[naming(json_escaped(name))] = dead_end;
  const CallSpelling& spelling = format.spellings.front();
  const Node after = calls_in(spelling).after_arguments;
  for (const Function& function : functions_) {
    leads[naming(function.name)] =
        loosely(spelling.after_name.substr(1), grammar_.call(function.arguments, after));
  }
  return leads;
}

// No lead holds a marker's first byte, so whatever leaves one goes on as it would at the start of `text`.
Node AnswerGrammar::text_unless(const Leads& leads, Node text) {
  std::array<Node, UINT8_MAX + 1> usual{};
  for (const Edge& edge : grammar_.edges(text)) {
    if (edge.kind == Edge::Kind::bytes) std::fill(&usual[edge.first], &usual[edge.last] + 1, edge.next);
  }
  const Node start = grammar_.add();
  std::map<Node, std::map<uint8_t, Node>> moves;
  for (const auto& [lead, next] : leads) {
    Node node = start;
    for (const char& byte : lead) {
      if (byte == ' ') {
        for (const char space : kWhiteSpace) moves[node][space] = node;
        continue;
      }
      const auto [move, is_new] = moves[node].try_emplace(byte, next);
      if (is_new && &byte != &lead.back()) move->second = grammar_.add();
      node = move->second;
    }
  }
  for (const auto& [node, own] : moves) {
    grammar_.budget().spend(usual.size() / 8);
    auto targets = usual;
    for (const auto& [byte, next] : own) targets[byte] = next;
    for (int byte = 0; byte <= UINT8_MAX; ++byte) grammar_.link_bytes(node, byte, byte, targets[byte]);
    grammar_.link(node, Grammar::kEnd);
  }
  return start;
}

Node AnswerGrammar::loosely(std::string_view text, Node next) {
  const auto is_letter = [&](size_t at) {
    return at < text.size() && std::isalpha(static_cast<uint8_t>(text[at])) != 0;
  };
  for (size_t at = text.size(); at-- > 0;) {
    const std::string_view byte = text.substr(at, 1);
    const bool is_optional = (byte == " " || byte == "\n") && !(is_letter(at - 1) && is_letter(at + 1));
    next = is_optional ? grammar_.up_to(1, byte, next) : grammar_.text(byte, next);
  }
  return next;
}

}  // namespace moraine::grammar
