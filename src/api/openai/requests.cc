#include "api/openai/requests.h"

#include <algorithm>
#include <limits>

#include "api/openai/replies.h"
#include "api/params/common.h"
#include "api/params/constraints.h"
#include "api/params/missing_features.h"
#include "api/params/synonyms.h"
#include "api/params/thinking_budget.h"
#include "api/params/token_filters.h"
#include "api/prompts.h"
#include "api/request_limits.h"
#include "base/numbers.h"

namespace moraine::openai {
namespace {

struct TokenLimit {
  int usual;  // stands in where the request does not say, as far as the prompt leaves room
  bool is_cut_to_fit = false;
};

std::optional<float> positive_number(const Fields& request, std::string_view key, float max) {
  const std::optional<float> number = request.number(key, 0, max);
  if (number && *number < std::numeric_limits<float>::min()) request.reject(key, "must be greater than 0");
  return number;
}

SamplingParams read_sampling(const ServedModel& model, const Fields& request) {
  constexpr float kNoMax = std::numeric_limits<float>::max();
  constexpr float kGreedyBelow = 1e-5F;
  constexpr double kMaxBias = 100;

  const GenerationDefaults& defaults = model.defaults();
  SamplingParams sampling{
      .repetition_penalty = positive_number(request, "repetition_penalty", kNoMax)
                                .value_or(defaults.repetition_penalty.value_or(1)),
      .frequency_penalty = request.number("frequency_penalty", -2, 2).value_or(0),
      .presence_penalty = request.number("presence_penalty", -2, 2).value_or(0),
      .temperature = request.number("temperature", 0).value_or(defaults.temperature.value_or(1)),
      .min_p = request.number("min_p", 0, 1).value_or(defaults.min_p.value_or(0)),
      .top_k = std::max(0, request.integer("top_k", -1).value_or(defaults.top_k.value_or(0))),
      .top_p = positive_number(request, "top_p", 1).value_or(defaults.top_p.value_or(1)),
  };
  if (sampling.temperature < kGreedyBelow || !request.boolean("do_sample").value_or(true)) {
    sampling.temperature = 0;
  }
  refuse_partial_penalties(request, sampling, model.limits().max_model_len);

  for (const auto& [token, bias] : request.numbers_by_token("logit_bias", model.limits().vocab_size)) {
    sampling.logit_bias.emplace_back(token, std::clamp(bias, -kMaxBias, kMaxBias));
  }
  if (sampling.logit_bias.size() > kMaxBiasedTokens) {
    request.reject("logit_bias", fmt::format("may name at most {} tokens", kMaxBiasedTokens));
  }
  return sampling;
}

TextStreamOptions read_text_options(const ServedModel& model, const Fields& request) {
  TextStreamOptions options{
      .stop = request.strings("stop"),
      .include_stop_str_in_output = request.boolean("include_stop_str_in_output").value_or(false),
      .skip_special_tokens = request.boolean("skip_special_tokens").value_or(true),
      .min_tokens = request.integer("min_tokens", 0).value_or(0),
  };
  size_t num_bytes = 0;
  for (const std::string& stop : options.stop) {
    if (stop.empty()) request.reject("stop", "cannot hold an empty string");
    num_bytes += stop.size();
  }
  if (options.stop.size() > kMaxStopStrings || num_bytes > kMaxStopBytes) {
    request.reject("stop", fmt::format("may hold at most {} strings, of {} bytes together", kMaxStopStrings,
                                       kMaxStopBytes));
  }
  if (!options.stop.empty() && !model.has_tokenizer()) {
    request.reject("stop", "cannot work with --skip-tokenizer-init; use \"stop_token_ids\"");
  }
  return options;
}

std::vector<Token> read_stop_tokens(const ServedModel& model, const Fields& request) {
  std::vector<Token> tokens = request.tokens("stop_token_ids", model.limits().vocab_size);
  if (tokens.size() > kMaxStopTokens) {
    request.reject("stop_token_ids", fmt::format("may hold at most {} tokens", kMaxStopTokens));
  }
  return tokens;
}

int read_num_choices(const Fields& request, size_t num_prompts) {
  const int n = request.integer("n", 1, kMaxChoicesPerPrompt).value_or(1);
  if (n * num_prompts > kMaxChoices) {
    request.reject("n", fmt::format("times the number of prompts may be at most {}", kMaxChoices));
  }
  require_neutral(request, "best_of", std::to_string(n));
  return n;
}

std::optional<uint64_t> read_seed(const Fields& request) {
  return request.differs("seed", "-1") ? request.bits("seed") : std::nullopt;
}

int read_max_tokens(const ServedModel& model, const Fields& request, const Request& choice,
                    TokenLimit limit) {
  const std::optional<Fields> caching = request.object("prompt_cache_options");
  const bool only_warms_cache = caching && caching->boolean("prewarm").value_or(false);
  const bool scores_prompt = choice.prompt_logprobs || request.boolean("echo").value_or(false);
  const std::string key = request.path_of("max_tokens");
  const std::optional<int> asked =
      only_warms_cache ? 0 : request.integer("max_tokens", scores_prompt ? 0 : 1);

  const int num_prompt_tokens = choice.prompt.size();
  const int room = model.limits().max_model_len - num_prompt_tokens;
  if (room < std::min(asked.value_or(1), 1)) {
    reject_length(model, fmt::format("the prompt alone has {}; shorten it", num_prompt_tokens));
  }
  if (asked > room && !limit.is_cut_to_fit) {
    reject_length(model, fmt::format(R"(the prompt has {} and "{}" asks for {} more; {} would fit)",
                                     num_prompt_tokens, key, *asked, room));
  }
  const int usual = lifts_token_limit(request)
                        ? room
                        : std::min(limit.usual, model.defaults().max_new_tokens.value_or(limit.usual));
  const int max_tokens = std::min(asked.value_or(std::max(usual, choice.min_tokens)), room);
  if (choice.min_tokens > max_tokens) {
    request.reject("min_tokens", fmt::format(R"(must not be more than "{}", which is {})", key, max_tokens));
  }
  return max_tokens;
}

Truncation truncation_within(const ServedModel& model, const Fields& request, TokenLimit limit) {
  const int length = model.limits().max_model_len;
  const std::optional<int> asked =
      request.has("truncate_prompt_tokens") ? request.integer("max_tokens", 0) : std::nullopt;
  const int wanted = asked.value_or(limit.usual < length ? limit.usual : 1);
  // A limit that is cut to fit may be far beyond the context.
  return read_truncation(request, length, limit.is_cut_to_fit ? std::min(wanted, length / 2) : wanted);
}

std::optional<int> read_num_logprobs(const ServedModel& model, const Fields& request, std::string_view key) {
  const std::optional<int> count = request.integer(key, 0, model.options().max_logprobs);
  return count ? std::optional(std::min(*count, model.limits().vocab_size)) : std::nullopt;
}

// What the two kinds of completion share, with "logprobs" and "echo" left to each.
ReplyForm read_form(const ServedModel& model, const Fields& request, std::vector<Prompt> prompts) {
  ReplyForm form{
      .model = answering_name(model, request),
      .tokenizer = model.has_tokenizer() ? &model.tokenizer() : nullptr,
      .choices_per_prompt = read_num_choices(request, prompts.size()),
      .prompts = std::move(prompts),
      .prompt_logprobs = read_num_logprobs(model, request, "prompt_logprobs"),
      .return_token_ids = request.boolean("return_token_ids").value_or(!model.has_tokenizer()),
      .tokens_as_ids =
          request.boolean("return_tokens_as_token_ids").value_or(model.options().return_tokens_as_token_ids),
  };
  if (const std::optional<Fields> options = request.object("stream_options")) {
    form.include_usage = options->boolean("include_usage").value_or(false);
    form.continuous_usage = options->boolean("continuous_usage_stats").value_or(false) && form.include_usage;
  }
  return form;
}

void refuse_long_echo(const Fields& request, const ReplyForm& form) {
  if (!form.echo || form.tokenizer == nullptr) return;
  size_t num_bytes = 0;
  for (const Prompt& prompt : form.prompts) {
    num_bytes += prompt.text ? prompt.text->size() : form.tokenizer->count_bytes(prompt.tokens);
  }
  if (num_bytes * form.choices_per_prompt <= kMaxEchoedBytes) return;
  request.reject("echo", fmt::format(R"(would repeat more than {}; lower "n", or send fewer prompts)",
                                     format_bytes(kMaxEchoedBytes)));
}

Task read_task(ServedModel& model, const Fields& request, const ReplyForm& form, TokenLimit limit,
               const std::vector<Token>& eos_tokens) {
  Task task{.text = read_text_options(model, request), .stream = request.boolean("stream").value_or(false)};
  if (task.stream && form.prompt_logprobs) request.reject("prompt_logprobs", "cannot be streamed");
  task.streams_progress = request.boolean("return_progress").value_or(false) && task.stream;
  if (!request.boolean("ignore_eos").value_or(false)) task.eos_tokens = eos_tokens;

  Request choice = read_common_params(model, request);
  choice.sampling = read_sampling(model, request);
  choice.min_tokens = task.text.min_tokens;
  choice.stop_tokens = read_stop_tokens(model, request);
  choice.logprobs = form.logprobs;
  choice.prompt_logprobs = std::max(form.prompt_logprobs, form.echo ? form.logprobs : std::nullopt);
  choice.stop_tokens.insert(choice.stop_tokens.end(), task.eos_tokens.begin(), task.eos_tokens.end());
  const std::optional<uint64_t> seed = read_seed(request);

  size_t num_scored = 0;
  for (const Prompt& prompt : form.prompts) {
    if (choice.prompt_logprobs) num_scored += prompt.tokens.size() * form.choices_per_prompt;
    if (num_scored * (1 + choice.prompt_logprobs.value_or(0)) > kMaxPromptLogprobs) {
      request.reject(
          form.prompt_logprobs ? "prompt_logprobs" : "logprobs",
          fmt::format(
              "asks for more than {} values about the prompts; lower it or \"n\", or send fewer prompts",
              kMaxPromptLogprobs));
    }
    if (prompt.tokens.empty()) request.reject("prompt", "is empty");
    choice.prompt = prompt.tokens;
    choice.images = prompt.images;
    choice.max_tokens = read_max_tokens(model, request, choice, limit);
    choice.sampling.seed = seed ? *seed : model.draw_seed();
    for (int i = 0; i < form.choices_per_prompt; ++i) {
      choice.sampling.choice = i;
      task.choices.push_back(choice);
    }
  }
  return task;
}

// The engine would find this out only once it had computed the prompt, and after a stream's status has been
// sent.
void refuse_dead_start(const Task& task) {
  const Request& choice = task.choices.front();
  if (!choice.constraint || choice.max_tokens == 0 || choice.constraint->allows_all()) return;
  if (choice.constraint->allowed().is_empty()) {
    throw Error("the vocabulary has no token that the format of the answer may start with");
  }
}

}  // namespace

Job read_completion(ServedModel& model, const Fields& given) {
  constexpr TokenLimit kLimit{.usual = 16};
  refuse_what_completions_lack(given);
  const Fields request = with_synonyms(given);
  ReplyForm form =
      read_form(model, request, read_prompts(model, request, truncation_within(model, request, kLimit)));
  form.echo = request.boolean("echo").value_or(false);
  refuse_long_echo(request, form);
  form.logprobs = read_num_logprobs(model, request, "logprobs");
  Task task = read_task(model, request, form, kLimit, model.defaults().eos_tokens);
  constrain(task, model, request);
  limit_thinking_of_completion(task, model, request);
  filter_tokens(task, model, request);
  refuse_dead_start(task);
  require_neutral(request, "messages", "[]");
  return {std::move(task), completion_writer(std::move(form))};
}

Job read_chat_completion(ServedModel& model, const Fields& request) {
  return read_chat_on_terms(model, request, {});
}

Job read_chat_on_terms(ServedModel& model, const Fields& given, const ChatTerms& terms) {
  refuse_what_chats_lack(given);
  const Fields request = with_synonyms(given);
  const TokenLimit limit{model.limits().max_model_len, terms.cuts_limit_to_fit};
  ReplyForm form =
      read_form(model, request,
                {read_chat_prompt(model, model.images(), request, truncation_within(model, request, limit))});
  const int num_top = read_num_logprobs(model, request, "top_logprobs").value_or(0);
  if (request.boolean("logprobs").value_or(false)) {
    form.logprobs = num_top;
  } else if (num_top > 0) {
    request.reject("top_logprobs", "needs \"logprobs\": true");
  }
  Task task = read_task(model, request, form, limit, model.chat_eos_tokens());
  task.message = read_output_rules(model, request, form.prompts.front());
  const OutputFormat format = task.message->format;
  task.text.kept_tokens = marker_tokens(format, model.tokenizer());
  constrain(task, model, request, *form.prompts.front().text, terms.parameters);
  limit_thinking(task, model, request, *form.prompts.front().text);
  filter_tokens(task, model, request);
  refuse_dead_start(task);
  require_neutral(request, "prompt", R"("")");
  return {std::move(task), chat_writer(std::move(form), format)};
}

}  // namespace moraine::openai
