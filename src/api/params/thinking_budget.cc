#include "api/params/thinking_budget.h"

#include <algorithm>

#include "api/params/thinking.h"
#include "api/prompts.h"
#include "base/error.h"

namespace moraine {
namespace {

struct BudgetRules {
  const Tokenizer& tokenizer;
  const ReasoningFormat& format;
  int vocab_size;
  std::vector<Token> closing;  // what to write next, by how much of the marker the text ends with
  std::vector<Token> label;    // the same for the label
  bool may_reopen;
};

// A marker that is one token is written as that, whatever precedes it. Empty if the vocabulary cannot spell
// it.
std::vector<Token> forcing_tokens(const ServedModel& model, std::string_view marker) {
  if (marker.empty()) return {};
  const Tokenizer& tokenizer = model.tokenizer();
  const int vocab_size = model.limits().vocab_size;
  std::vector<Token> tokens(marker.size(), -1);
  for (const Token token : tokenizer.encode(marker, false)) {
    if (token < vocab_size && tokenizer.bytes(token) == marker) std::ranges::fill(tokens, token);
  }
  if (tokens.front() >= 0) return tokens;

  for (Token token = 0; token < vocab_size; ++token) {
    const std::string_view text = tokenizer.bytes(token);
    if (text.empty()) continue;
    for (size_t at = marker.find(text); at != std::string_view::npos; at = marker.find(text, at + 1)) {
      if (tokens[at] < 0 || text.size() >= tokenizer.bytes(tokens[at]).size()) tokens[at] = token;
    }
  }
  return std::ranges::count(tokens, -1) == 0 ? tokens : std::vector<Token>();
}

std::shared_ptr<const BudgetRules> rules_of_budget(const ServedModel& model, const ReasoningFormat& format,
                                                   bool may_reopen) {
  const auto rules = std::make_shared<BudgetRules>(
      BudgetRules{model.tokenizer(), format, model.limits().vocab_size, forcing_tokens(model, format.close),
                  forcing_tokens(model, format.label), may_reopen});
  if (rules->closing.empty()) {
    throw Error("thinking cannot be ended, as the vocabulary cannot spell {}", format.close);
  }
  return rules;
}

// Follows the output as OutputParser reads it.
class ThinkingBudget final : public Constraint {
 public:
  enum class Phase { opening, label, reasoning, answer };

  ThinkingBudget(std::shared_ptr<const BudgetRules> rules, std::shared_ptr<const Constraint> inner,
                 Phase phase, int num_tokens)
      : rules_(std::move(rules)), inner_(std::move(inner)), phase_(phase), num_left_(num_tokens) {}

  bool allows_all() const override { return !inner_ && !forced(); }

  TokenMask allowed() const override {
    const std::optional<Token> token = forced();
    if (!token && inner_) return inner_->allowed();
    TokenMask mask = TokenMask::none_of(rules_->vocab_size);
    for (Token one = token.value_or(0); one <= token.value_or(rules_->vocab_size - 1); ++one) mask.add(one);
    return mask;
  }

  std::shared_ptr<const Constraint> after(Token token) const override {
    if (forced().value_or(token) != token) return nullptr;
    const auto next = std::make_shared<ThinkingBudget>(*this);
    if (inner_) next->inner_ = inner_->after(token);
    if (inner_ && !next->inner_) return nullptr;
    next->read(token);
    return next->phase_ == Phase::answer && inner_ ? next->inner_ : next;
  }

 private:
  // A grammar that knows of no reasoning here may have no place for the marker.
  std::optional<Token> forced() const {
    if (phase_ != Phase::label && (phase_ != Phase::reasoning || num_left_ > 0)) return std::nullopt;
    const Token token = (phase_ == Phase::label ? rules_->label : rules_->closing)[seen_.size()];
    return !inner_ || inner_->after(token) ? std::optional(token) : std::nullopt;
  }

  void read(Token token) {
    if (phase_ == Phase::reasoning && num_left_ > 0) --num_left_;
    const std::string_view text = rules_->tokenizer.bytes(token);
    const auto is_in = [&](std::string_view marker) { return marker.find(text) != std::string_view::npos; };
    if (rules_->tokenizer.is_special(token) && !is_in(rules_->format.open) && !is_in(rules_->format.close)) {
      return;
    }
    for (const char byte : text) {
      if (phase_ == Phase::opening) {
        read_opening(byte);
      } else if (phase_ == Phase::label) {
        read_label(byte);
      } else if (phase_ == Phase::reasoning) {
        read_reasoning(byte);
      }
    }
  }

  void read_opening(char byte) {
    seen_ = trim_start(seen_ + byte);
    if (rules_->may_reopen) keep_start_of(rules_->format.open);
    if (!rules_->format.open.starts_with(seen_)) phase_ = Phase::answer;
    if (seen_ == rules_->format.open) enter(rules_->label.empty() ? Phase::reasoning : Phase::label);
  }

  void read_label(char byte) {
    seen_ += byte;
    if (seen_ == rules_->format.label || !rules_->format.label.starts_with(seen_)) enter(Phase::reasoning);
  }

  void read_reasoning(char byte) {
    seen_ += byte;
    keep_start_of(rules_->format.close);
    if (seen_ == rules_->format.close) enter(rules_->may_reopen ? Phase::opening : Phase::answer);
  }

  void keep_start_of(std::string_view marker) {
    while (!marker.starts_with(seen_)) seen_.erase(0, 1);
  }

  void enter(Phase phase) {
    phase_ = phase;
    seen_.clear();
  }

  std::shared_ptr<const BudgetRules> rules_;
  std::shared_ptr<const Constraint> inner_;  // may be null
  Phase phase_;
  int num_left_;
  std::string seen_;  // the start of the marker that would end the phase
};

}  // namespace

void limit_thinking(Task& task, const ServedModel& model, const Fields& request, std::string_view prompt) {
  const Thinking thinking = read_thinking(model, request);
  const Request& first = task.choices.front();
  if (!thinking.budget || *thinking.budget >= first.max_tokens) return;

  // With --reasoning-parser none the model still reasons, unless a grammar leaves no room for that.
  const ShownFormats& shown = model.chat_template().formats(request.find("tools"));
  const ReasoningFormat* format = task.message->format.reasoning;
  if (format == nullptr && !first.constraint) format = shown.output.reasoning;
  if (format == nullptr) {
    const bool is_off = thinking.is_on == false && shown.has_thinking_switch;
    if (!shown.has_unread_reasoning || is_off || thinking.budget_field.empty()) return;
    reject_unread_reasoning(request, thinking.budget_field);
  }
  const OutputStart start = output_start(format, prompt, continued_text(request));
  if (start == OutputStart::in_answer) return;

  // A grammar lets only the first message be reasoning.
  const bool may_reopen = format->is_harmony && !first.constraint;
  const auto rules = rules_of_budget(model, *format, may_reopen);
  using Phase = ThinkingBudget::Phase;
  const auto budget = std::make_shared<ThinkingBudget>(
      rules, first.constraint, start == OutputStart::in_reasoning ? Phase::reasoning : Phase::opening,
      *thinking.budget);
  for (Request& choice : task.choices) choice.constraint = budget;
}

void limit_thinking_of_completion(Task& task, const ServedModel& model, const Fields& request) {
  constexpr const char* kField = "thinking_token_budget";
  const int budget = request.integer(kField, -1).value_or(-1);
  if (budget < 0) return;
  const ReasoningFormat* format = model.options().reasoning_parser.value_or(nullptr);
  if (format == nullptr) format = model.chat_template().formats(nullptr).output.reasoning;
  if (format == nullptr) reject_unread_reasoning(request, kField);

  const auto rules = rules_of_budget(model, *format, /*may_reopen=*/true);
  using Phase = ThinkingBudget::Phase;
  std::shared_ptr<const Constraint> constraint;
  for (Request& choice : task.choices) {
    if (choice.sampling.choice == 0) {  // the others have the same prompt
      const std::string prompt = model.tokenizer().decode(choice.prompt, false);
      const size_t open = prompt.rfind(format->open);
      const bool is_open = open != prompt.npos && prompt.find(format->close, open) == prompt.npos;
      const int num_spent =
          is_open ? model.tokenizer().encode(prompt.substr(open + format->open.size()), false).size() : 0;
      constraint = std::make_shared<ThinkingBudget>(rules, choice.constraint,
                                                    is_open ? Phase::reasoning : Phase::opening,
                                                    std::max(budget - num_spent, 0));
    }
    choice.constraint = constraint;
  }
}

}  // namespace moraine
