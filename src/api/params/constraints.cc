#include "api/params/constraints.h"

#include <algorithm>

#include "api/params/answer_format.h"
#include "api/params/tool_choice.h"
#include "base/json.h"
#include "text/grammar/answer.h"
#include "text/grammar/matcher.h"

namespace moraine {
namespace {

struct Ending {
  std::vector<Token> tokens;
  bool is_last_resort;  // "ignore_eos"
};

class GrammarConstraint final : public Constraint {
 public:
  GrammarConstraint(grammar::Matcher matcher, std::shared_ptr<const Ending> ending)
      : matcher_(std::move(matcher)), ending_(std::move(ending)) {}

  TokenMask allowed() const override {
    TokenMask mask = matcher_.allowed();
    if (matcher_.can_end() && (!ending_->is_last_resort || mask.is_empty())) {
      for (const Token token : ending_->tokens) mask.add(token);
    }
    return mask;
  }

  std::shared_ptr<const Constraint> after(Token token) const override {
    std::optional<grammar::Matcher> next = matcher_.after(token);
    return next ? std::make_shared<GrammarConstraint>(*std::move(next), ending_) : nullptr;
  }

 private:
  grammar::Matcher matcher_;
  std::shared_ptr<const Ending> ending_;
};

void compile_field(const Fields& request, std::string_view field, std::string_view advice,
                   const auto& compile) {
  try {
    compile();
  } catch (const Error& error) {
    request.reject(field, fmt::format("cannot be enforced: {}{}", error.what(), advice));
  }
}

// A forced call follows its schema even if it is not strict. But it has not asked for that, so a schema that
// cannot be enforced is no reason to refuse it.
void allow_function(grammar::AnswerGrammar& answer, const ToolChoice::Function& function, bool is_forced) {
  static const Json any_arguments = {{"type", "object"}};
  static const Json no_arguments = {{"type", "object"}, {"additionalProperties", false}};
  const Json& parameters = function.parameters != nullptr ? *function.parameters : no_arguments;
  if (function.is_strict) return answer.allow_call(function.name, parameters);
  if (!is_forced || !answer.try_to_allow_call(function.name, parameters)) {
    answer.allow_call(function.name, any_arguments);
  }
}

void override_parameters(ToolChoice& tools, const ParameterOverrides& overrides) {
  for (ToolChoice::Function& function : tools.functions) {
    if (!overrides.contains(function.name)) continue;
    function.parameters = overrides.at(function.name).get();
    function.is_strict = true;
  }
}

// An opening marker of several tokens is not offered, as the mask would force the rest on a model that meant
// only the first. Nor is any, once the prompt has closed the reasoning.
grammar::MarkerTokens tokens_of_markers(const ServedModel& model, const OutputFormat& format,
                                        std::string_view prompt) {
  grammar::MarkerTokens tokens;
  for (const std::string_view marker : format.all_markers()) {
    const std::optional<Token> token = model.tokenizer().token_of(marker);
    if (token && *token < model.limits().vocab_size) tokens[marker] = *token;
  }
  if (format.reasoning != nullptr && trim_end(prompt).ends_with(format.reasoning->close)) {
    tokens.erase(format.reasoning->open);
  }
  return tokens;
}

void hold_to(grammar::Grammar grammar, Task& task, const ServedModel& model, const Fields& request) {
  // With "ignore_eos" too, since nothing else may follow a finished answer.
  task.eos_tokens = task.message ? model.chat_eos_tokens() : model.defaults().eos_tokens;
  for (Request& choice : task.choices) {
    choice.stop_tokens.insert(choice.stop_tokens.end(), task.eos_tokens.begin(), task.eos_tokens.end());
  }
  const auto ending = std::make_shared<Ending>(
      Ending{task.choices.front().stop_tokens, request.boolean("ignore_eos").value_or(false)});

  grammar::Matcher::ExtraTokens markers;
  for (const Token token : task.text.kept_tokens) {
    if (token >= model.limits().vocab_size || std::ranges::count(task.eos_tokens, token) > 0) continue;
    markers.emplace_back(token, model.tokenizer().piece(token));
  }
  const auto start = std::make_shared<GrammarConstraint>(
      grammar::Matcher(std::move(grammar), model.token_index(), std::move(markers)), ending);
  for (Request& choice : task.choices) choice.constraint = start;
}

}  // namespace

void constrain(Task& task, const ServedModel& model, const Fields& request, std::string_view prompt,
               const ParameterOverrides& overrides) {
  const std::optional<AnswerFormat> format = read_answer_format(request);
  ToolChoice tools = read_tool_choice(request);
  if (tools.is_forced && !task.message) request.reject("tool_choice", "can force a call only in a chat");
  OutputRules rules = task.message.value_or(OutputRules());
  if (rules.format.tools == nullptr) tools.functions.clear();
  override_parameters(tools, overrides);

  const bool allows_text = !format && !tools.is_forced;
  const bool guards_calls =
      tools.is_narrowed || std::ranges::any_of(tools.functions, &ToolChoice::Function::is_strict);
  if (allows_text && (tools.functions.empty() || !guards_calls)) return;

  const std::string field = format && !tools.is_forced ? format->field : "tool_choice";
  if (!model.has_tokenizer()) request.reject(field, "cannot work with --skip-tokenizer-init");
  if (rules.start == OutputStart::in_answer && !allows_text) {
    request.reject(field, R"(is about a whole answer, so it cannot go with "continue_final_message")");
  }
  grammar::AnswerGrammar answer(rules);
  if (allows_text) answer.allow_text();
  if (format && !tools.is_forced) compile_field(request, field, "", [&] { format->allow_in(answer); });
  for (const ToolChoice::Function& function : tools.functions) {
    const bool is_by_choice = function.is_strict && !overrides.contains(function.name);
    compile_field(request, function.field, is_by_choice ? R"(; with "strict": false it need not be)" : "",
                  [&] { allow_function(answer, function, tools.is_forced); });
  }
  const grammar::MarkerTokens tokens = tokens_of_markers(model, rules.format, prompt);
  compile_field(request, field, "", [&] { hold_to(std::move(answer).finish(tokens), task, model, request); });
  if (task.message) task.message->calls = allows_text ? CallPlaces::answer : CallPlaces::start_of_answer;
}

}  // namespace moraine
