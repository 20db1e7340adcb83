#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "text/grammar/gbnf.h"
#include "text/grammar/harmony_turn.h"
#include "text/grammar/json_rules.h"
#include "text/output_parser.h"

namespace moraine::grammar {

// Builds the grammar of a whole output: reasoning, if the model has any, and then one of the answers that
// have been allowed. What cannot be enforced or satisfied is an Error.
class AnswerGrammar {
 public:
  // The output will be read by these `rules`.
  explicit AnswerGrammar(OutputRules rules = {});
  AnswerGrammar(const AnswerGrammar&) = delete;
  AnswerGrammar& operator=(const AnswerGrammar&) = delete;

  void allow_json(const Json& schema);
  void allow_matches(std::string_view pattern);
  void allow_choices(std::vector<std::string> choices);
  void allow_gbnf(std::string_view rules, GbnfDialect dialect);
  void allow_lark(std::string_view rules);
  void allow_call(const std::string& name, const Json& parameters);

  // The same, or false if the schema cannot be enforced. Such tries have a budget of their own.
  bool try_to_allow_call(const std::string& name, const Json& parameters);

  // Any text, which calls may follow.
  void allow_text() { allows_text_ = true; }

  // If the output does not start inside reasoning, the token of its opening marker is the only way in.
  // Harmony's headers are written with their tokens, as far as there are any.
  Grammar finish(const MarkerTokens& tokens = {}) &&;

 private:
  // A start of the text, and what must follow it. A space stands for any white space, or none.
  using Leads = std::map<std::string, Node>;

  struct Calls {
    Node first_name;
    Node after_arguments;
  };

  void allow_rules(const RuleSet& rules);
  void add_text_and_calls(Node answer);
  Node after_reasoning(Node answer, const MarkerTokens& tokens);
  Calls calls_in(const CallSpelling& spelling);
  Leads unmarked_leads();
  Node text_unless(const Leads& leads, Node text);
  Node text_before_calls(std::span<const Grammar::Exit> calls);
  Node loosely(std::string_view text, Node next);

  OutputRules rules_;
  Grammar grammar_;
  Budget budget_of_tries_;
  ScalarRules content_scalars_;
  ScalarRules argument_scalars_;
  std::vector<Node> answers_;
  std::vector<Function> functions_;
  bool allows_text_ = false;
};

}  // namespace moraine::grammar
