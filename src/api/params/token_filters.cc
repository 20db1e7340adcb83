#include "api/params/token_filters.h"

#include <algorithm>
#include <functional>
#include <map>
#include <span>

#include "api/request_limits.h"
#include "base/error.h"
#include "text/output/text_cursor.h"

namespace moraine {
namespace {

// A tree of the tokens that bad words start with.
struct WordStart {
  std::map<Token, WordStart> longer;
  std::vector<Token> endings;  // that would make a bad word of it
};

struct FilterRules {
  TokenMask allowed;  // wherever the output stands
  bool allows_all = true;
  WordStart words;
};

class TokenFilter final : public Constraint {
 public:
  TokenFilter(std::shared_ptr<const FilterRules> rules, std::shared_ptr<const Constraint> inner,
              std::vector<const WordStart*> begun = {})
      : rules_(std::move(rules)), inner_(std::move(inner)), begun_(std::move(begun)) {}

  bool allows_all() const override {
    return rules_->allows_all && begun_.empty() && (!inner_ || inner_->allows_all());
  }

  TokenMask allowed() const override {
    TokenMask mask = rules_->allowed;
    if (inner_ && !inner_->allows_all()) {
      std::ranges::transform(mask.words, inner_->allowed().words, mask.words.begin(), std::bit_and());
    }
    for (const WordStart* start : begun_) {
      for (const Token token : start->endings) mask.remove(token);
    }
    if (mask.is_empty()) {
      throw Error(R"("allowed_token_ids" and "bad_words" leave no token that may come next)");
    }
    return mask;
  }

  std::shared_ptr<const Constraint> after(Token token) const override {
    const auto ends_word = [&](const WordStart* start) {
      return std::ranges::count(start->endings, token) > 0;
    };
    if (!rules_->allowed.has(token) || std::ranges::any_of(begun_, ends_word)) return nullptr;
    std::shared_ptr<const Constraint> inner = inner_ ? inner_->after(token) : nullptr;
    if (inner_ && !inner) return nullptr;

    std::vector<const WordStart*> begun;
    const auto go_on = [&](const WordStart* start) {
      if (const auto next = start->longer.find(token); next != start->longer.end()) {
        begun.push_back(&next->second);
      }
    };
    go_on(&rules_->words);
    std::ranges::for_each(begun_, go_on);
    return std::make_shared<TokenFilter>(rules_, std::move(inner), std::move(begun));
  }

 private:
  std::shared_ptr<const FilterRules> rules_;
  std::shared_ptr<const Constraint> inner_;  // may be null
  std::vector<const WordStart*> begun_;      // that the output ends with
};

void read_allowed_tokens(const Fields& request, int vocab_size, FilterRules& rules) {
  rules.allowed = TokenMask::none_of(vocab_size);
  rules.allows_all = !request.has("allowed_token_ids");
  for (Token token = 0; rules.allows_all && token < vocab_size; ++token) rules.allowed.add(token);
  for (const Token token : request.tokens("allowed_token_ids", vocab_size)) rules.allowed.add(token);
  if (rules.allowed.is_empty()) request.reject("allowed_token_ids", "cannot be empty");
}

void ban_word(std::span<const Token> word, int vocab_size, FilterRules& rules) {
  if (word.empty() || word.back() >= vocab_size) return;
  if (word.size() == 1) {
    rules.allowed.remove(word.front());
    rules.allows_all = false;
    return;
  }
  WordStart* start = &rules.words;
  for (const Token token : word.first(word.size() - 1)) start = &start->longer[token];
  start->endings.push_back(word.back());
}

void read_bad_words(const Fields& request, const ServedModel& model, FilterRules& rules) {
  const std::vector<std::string> words = request.strings("bad_words");
  if (!words.empty() && !model.has_tokenizer()) {
    request.reject("bad_words", "cannot work with --skip-tokenizer-init");
  }
  for (const std::string& given : words) {
    if (words.size() > kMaxBadWords || given.size() > kMaxBadWordBytes) {
      request.reject("bad_words", fmt::format("may hold at most {} strings, of {} bytes each", kMaxBadWords,
                                              kMaxBadWordBytes));
    }
    const std::string word(trim_start(given));
    if (word.empty()) request.reject("bad_words", "cannot hold a blank string");
    const std::vector<Token> bare = model.tokenizer().encode(word, false);
    const std::vector<Token> spaced = model.tokenizer().encode(" " + word, false);
    ban_word(bare, model.limits().vocab_size, rules);
    // As in vLLM, the spelling after a space counts only if it has as many tokens.
    if (spaced.size() == bare.size()) ban_word(spaced, model.limits().vocab_size, rules);
  }
  if (rules.allowed.is_empty()) request.reject("bad_words", R"(leaves none of the "allowed_token_ids")");
}

}  // namespace

void filter_tokens(Task& task, const ServedModel& model, const Fields& request) {
  if (!request.has("allowed_token_ids") && !request.differs("bad_words", "[]")) return;
  const auto rules = std::make_shared<FilterRules>();
  read_allowed_tokens(request, model.limits().vocab_size, *rules);
  read_bad_words(request, model, *rules);
  const auto filter = std::make_shared<TokenFilter>(rules, task.choices.front().constraint);
  for (Request& choice : task.choices) choice.constraint = filter;
}

}  // namespace moraine
