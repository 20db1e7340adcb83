#include "api/params/synonyms.h"

#include <algorithm>
#include <array>

#include "base/json.h"

namespace moraine {
namespace {

struct Setting {
  std::string_view field;
  std::array<std::string_view, 5> synonyms;
};

constexpr auto kSettings = std::to_array<Setting>({
    {"max_tokens",
     {"max_output_tokens", "max_new_tokens", "max_tokens_to_sample", "n_predict", "num_predict"}},
    {"min_tokens", {"min_new_tokens"}},
    {"n", {"n_cmpl"}},
    {"temperature"},
    {"top_k"},
    {"top_p"},
    {"min_p"},
    {"repetition_penalty", {"repeat_penalty"}},
    {"frequency_penalty"},
    {"presence_penalty"},
    {"logit_bias"},
    {"seed", {"sampling_seed"}},
    {"stop", {"stop_sequences"}},
    {"stop_token_ids"},
    {"include_stop_str_in_output", {"no_stop_trim"}},
    {"ignore_eos"},
    {"skip_special_tokens"},
    {"return_token_ids", {"return_tokens"}},
    {"cache_salt", {"extra_key"}},
    {"allowed_token_ids"},
    {"bad_words"},
    {"guided_json", {"json_schema"}},
    {"guided_regex", {"regex"}},
});

bool is_no_limit(const Fields& holder, std::string_view key) {
  const Json* value = key == "n_predict" || key == "num_predict" ? holder.find(key) : nullptr;
  return value != nullptr && (*value == -1 || *value == -2);
}

// A lone stop string is a list of one.
bool says_the_same(const Json& one, const Json& other) {
  return one == other || (one.is_string() && other == Json::array({one})) ||
         (other.is_string() && one == Json::array({other}));
}

void add_spelling(Fields::Aliases& aliases, std::string_view field, const Fields& holder,
                  std::string_view key) {
  const Json* value = holder.find(key);
  if (value == nullptr || (value->is_array() && value->empty() && field == "stop") ||
      is_no_limit(holder, key)) {
    return;
  }
  const auto [earlier, is_first] = aliases.emplace(field, Fields::Alias{value, holder.path_of(key)});
  if (is_first || says_the_same(*earlier->second.value, *value)) return;
  holder.reject(key, fmt::format(R"(means the same as "{}", and has another value; send one of them)",
                                 earlier->second.path));
}

}  // namespace

Fields with_synonyms(const Fields& request) {
  Fields::Aliases aliases;
  for (const Fields& holder : holders_of_settings(request)) {
    for (const auto& [field, synonyms] : kSettings) {
      // OpenAI's newer name overrules the older, which clients keep sending with a default.
      const bool is_renamed = field == "max_tokens" && holder.has("max_completion_tokens");
      add_spelling(aliases, field, holder, is_renamed ? "max_completion_tokens" : field);
      for (const std::string_view synonym : synonyms) {
        if (!synonym.empty()) add_spelling(aliases, field, holder, synonym);
      }
    }
  }
  return request.with(std::move(aliases));
}

std::vector<Fields> holders_of_settings(const Fields& request) {
  std::vector<Fields> holders = {request};
  for (const char* key : {"options", "sampling_params"}) {
    if (request.has(key) && request.find(key)->is_object()) holders.push_back(*request.object(key));
  }
  return holders;
}

bool lifts_token_limit(const Fields& request) {
  return std::ranges::any_of(holders_of_settings(request), [](const Fields& holder) {
    return is_no_limit(holder, "n_predict") || is_no_limit(holder, "num_predict");
  });
}

}  // namespace moraine
