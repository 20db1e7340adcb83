#include "api/pooling/inputs.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "api/params/common.h"
#include "api/params/missing_features.h"
#include "api/prompts.h"
#include "api/request_limits.h"
#include "base/error.h"
#include "base/numbers.h"

namespace moraine::pooling {
namespace {

// Returns whether any were cut.
bool keep_at_most(std::vector<Token>& tokens, Truncation truncation) {
  const Range kept = truncation.kept_of(tokens.size());
  if (kept.size() == std::ssize(tokens)) return false;
  tokens = std::vector<Token>(tokens.begin() + kept.begin, tokens.begin() + kept.end);
  return true;
}

int excess_of(const std::vector<Token>& tokens, Truncation truncation) {
  return std::ssize(tokens) - truncation.kept_of(tokens.size()).size();
}

}  // namespace

Inputs::Inputs(const ServedModel& model, const Fields& request, PoolingParams params)
    : model_(model),
      request_(request),
      basis_(read_common_params(model, request)),
      truncation_(read_truncation(request, model.limits().max_model_len, 0, "right")),
      adds_special_tokens_(request.boolean("add_special_tokens").value_or(true)),
      template_(FilledTemplate::of(model, request)) {
  refuse_what_pooling_lacks(request);
  params.use_activation = request.boolean("use_activation");
  basis_.pooling = std::move(params);
}

void Inputs::count_bytes(size_t num_bytes) {
  num_bytes_ += num_bytes;
  if (num_bytes_ > kMaxBodyBytes) {
    throw Error(
        "with the query, prompt or fields that each repeats, the inputs have more than {}; send fewer",
        format_bytes(kMaxBodyBytes));
  }
}

void Inputs::add_texts(std::string_view place, std::string_view instruction,
                       std::span<const Passage> passages) {
  count_bytes(instruction.size() + (template_ ? template_->num_variable_bytes() : 0));
  for (const Passage& passage : passages) count_bytes(passage.text.size());
  if (template_) {
    add(place, fill_template(instruction, passages));
    return;
  }
  Parts parts = tokenize(instruction, passages);
  const int num_uncut = std::ssize(parts[0]);
  cut_longest_first(parts, excess_of(frame(parts).tokens, truncation_));
  auto [tokens, types] = frame(parts);
  const int last = std::ssize(tokens) - 1;
  PoolingParams& params = add(place, std::move(tokens));
  if (model_.limits().num_token_types > 1) params.token_types = std::move(types);
  if (!instruction.empty() && !model_.pooling()->pools_prompt) {
    const int num_cut_on_left = truncation_.keeps_start ? 0 : num_uncut - std::ssize(parts[0]);
    params.first_pooled_token = std::min(num_instruction_tokens(instruction, num_cut_on_left), last);
  }
}

void Inputs::add_tokens(std::string_view place, std::vector<Token> tokens) {
  keep_at_most(tokens, truncation_);
  add(place, std::move(tokens));
}

Inputs::Parts Inputs::tokenize(std::string_view instruction, std::span<const Passage> passages) const {
  Parts parts;
  for (const Passage& passage : passages) {
    const std::string text = std::string(std::exchange(instruction, {})).append(passage.text);
    parts.push_back(tokenize_text(model_, text, false));
    keep_at_most(parts.back(), {passage.max_tokens, /*keeps_start=*/true});
  }
  return parts;
}

EncodedPair Inputs::frame(const Parts& parts) const {
  if (parts.size() == 2) return model_.tokenizer().frame_pair(parts[0], parts[1]);
  return {adds_special_tokens_ ? model_.tokenizer().frame(parts[0]) : parts[0]};
}

// The texts are cut, and never the template, whose end asks the question. A text may have other tokens in the
// template than alone, so that can take a few tries.
std::vector<Token> Inputs::fill_template(std::string_view instruction,
                                         std::span<const Passage> passages) const {
  const auto is_token = [](Token /*token*/) { return false; };
  Parts parts;
  std::vector<std::string> texts;
  for (const Passage& passage : passages) {
    parts.push_back(tokenize_text(model_, passage.text, false, is_token));
    const bool is_cut = keep_at_most(parts.back(), {passage.max_tokens, /*keeps_start=*/true});
    texts.push_back(is_cut ? model_.tokenizer().decode(parts.back(), false) : std::string(passage.text));
  }
  while (true) {
    std::vector<Token> tokens = template_->encode(instruction, texts);
    const int excess = excess_of(tokens, truncation_);
    if (excess == 0) return tokens;
    const Parts longer = parts;
    cut_longest_first(parts, excess);
    for (size_t i = 0; i < parts.size(); ++i) {
      if (parts[i].size() < longer[i].size()) texts[i] = model_.tokenizer().decode(parts[i], false);
    }
  }
}

// As the tokenizers library does. Of two that are as long, the second counts as the longer.
void Inputs::cut_longest_first(Parts& parts, int excess) const {
  if (excess == 0) return;
  int room = -excess;
  for (const std::vector<Token>& part : parts) room += part.size();
  if (room < std::ssize(parts)) {
    request_.reject(
        "truncate_prompt_tokens",
        fmt::format("leaves no room for text, as {} tokens go around it", *truncation_.max_tokens - room));
  }
  const size_t longer = parts.front().size() > parts.back().size() ? 0 : parts.size() - 1;
  if (parts.size() == 2) {
    keep_at_most(parts[1 - longer], {room / 2, truncation_.keeps_start});
    room -= parts[1 - longer].size();
  }
  keep_at_most(parts[longer], {room, truncation_.keeps_start});
}

// Those that a cut on the left has spared, with the special tokens before them, as sentence-transformers
// counts.
int Inputs::num_instruction_tokens(std::string_view instruction, int num_cut) const {
  std::vector<Token> spared = tokenize_text(model_, instruction, false);
  spared.erase(spared.begin(), spared.begin() + std::min<int>(num_cut, std::ssize(spared)));
  const std::vector<Token> tokens = frame({std::move(spared)}).tokens;
  return std::ssize(tokens) - (!tokens.empty() && model_.tokenizer().is_special(tokens.back()) ? 1 : 0);
}

PoolingParams& Inputs::add(std::string_view place, std::vector<Token> tokens) {
  if (tokens.empty()) throw Error("{} is empty", place);
  if (std::ssize(tokens) > model_.limits().max_model_len) {
    reject_length(model_, fmt::format(R"({} has {}; shorten it, or send "truncate_prompt_tokens": -1)", place,
                                      tokens.size()));
  }
  Request& added = requests_.emplace_back(basis_);
  added.prompt = std::move(tokens);
  return *added.pooling;
}

std::string read_named_prompt(const ServedModel& model, const Fields& request) {
  const auto& prompts = model.pooling()->prompts;
  // Clients of other servers send the second whatever the model, so it counts only where there is a choice.
  const bool has_any =
      std::ranges::any_of(prompts, [](const auto& prompt) { return !prompt.second.empty(); });
  const char* key = request.has("prompt_name") || !has_any ? "prompt_name" : "input_type";
  const std::optional<std::string> name = request.string(key);
  if (!name) return default_prompt(model);
  if (const auto prompt = prompts.find(*name); prompt != prompts.end()) return prompt->second;
  if (name == "query" || name == "document") return "";  // every model of sentence-transformers has these two
  std::string names;
  for (const auto& [known, prompt] : prompts) {
    names += fmt::format(R"({}"{}")", names.empty() ? "" : ", ", known);
  }
  request.reject(key, fmt::format(R"(is "{:.100}", but the model's prompts are [{}])", *name, names));
}

std::string default_prompt(const ServedModel& model) {
  const PoolingConfig& config = *model.pooling();
  const auto prompt =
      config.default_prompt_name ? config.prompts.find(*config.default_prompt_name) : config.prompts.end();
  return prompt == config.prompts.end() ? "" : prompt->second;
}

void check_num_inputs(const Fields& request, std::string_view key, size_t count) {
  if (count == 0) request.reject(key, "is an empty list");
  if (count > kMaxPooledInputs) {
    request.reject(key, fmt::format("has {} entries; the limit is {}", count, kMaxPooledInputs));
  }
}

}  // namespace moraine::pooling
