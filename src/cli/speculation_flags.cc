#include "cli/speculation_flags.h"

#include <algorithm>
#include <array>
#include <memory>

#include "base/json.h"
#include "cli/flag_values.h"
#include "cli/json_keys.h"

namespace moraine::cli {
namespace {

// The keys of --speculative-config, which may come one by one.
struct SpeculativeKeys {
  bool is_given = false;
  std::optional<std::string> method;
  std::optional<std::string> model;
  std::optional<int> num_tokens;
  std::optional<int> min_ngram;
  std::optional<int> max_ngram;
  std::optional<bool> is_adaptive;
};

Speculation::Method speculation_method(const SpeculativeKeys& keys) {
  const auto is_ngram = [](const std::optional<std::string>& name) {
    return name == "ngram" || name == "[ngram]";
  };
  if (keys.model && !is_ngram(keys.model)) {
    throw Error(
        "--speculative-config asks for the draft model {}, which is not supported; leave \"model\" out, and "
        "use the method mtp or ngram",
        *keys.model);
  }
  const std::optional<std::string>& name = keys.method ? keys.method : keys.model;
  if (!name) throw UsageError("--speculative-config: \"method\" is missing; choose mtp or ngram");
  if (is_ngram(name)) return Speculation::Method::ngram;
  if (name == "mtp" || name->ends_with("_mtp")) return Speculation::Method::mtp;
  throw Error("--speculative-config asks for the method {}, which is not supported; use mtp or ngram", *name);
}

// A draft is accepted only if it is the token drawn, so how it is computed changes no answer.
void pass_over(CommandLine& line, const std::string& key, const Json& value) {
  constexpr auto kTuning = std::to_array<std::string_view>(
      {"attention_backend", "disable_mqa_scorer", "disable_padded_drafter_batch", "draft_load_config",
       "draft_sample_method", "draft_tensor_parallel_size", "enforce_eager", "moe_backend",
       "use_local_argmax_reduction"});
  const bool is_exact = (key == "acceptance_method" && value == "rejection_sampler") ||
                        (key == "rejection_sample_method" && value != "synthetic");
  if (std::ranges::count(kTuning, key) > 0) {
    line.ignore("--speculative-config." + key);
  } else if (is_on(value) && !is_exact) {
    line.refuse("--speculative-config." + key, "another way to draft");
  }
}

Speculation to_speculation(const SpeculativeKeys& keys) {
  Speculation speculation{.method = speculation_method(keys)};
  if (!keys.num_tokens && speculation.method == Speculation::Method::ngram) {
    throw UsageError("--speculative-config: \"num_speculative_tokens\" is missing; try 4");
  }
  speculation.num_tokens = keys.num_tokens.value_or(speculation.num_tokens);
  speculation.is_adaptive = keys.is_adaptive.value_or(speculation.is_adaptive);
  speculation.max_ngram =
      keys.max_ngram.value_or(std::max(speculation.max_ngram, keys.min_ngram.value_or(0)));
  speculation.min_ngram = keys.min_ngram.value_or(std::min(speculation.min_ngram, speculation.max_ngram));
  return speculation;
}

}  // namespace

void add_speculation_flags(CommandLine& line, EngineOptions& options) {
  const auto keys = std::make_shared<SpeculativeKeys>();
  const auto read = [&line, keys](const Config& config) {
    std::vector<std::string> others = config.keys();
    const auto take = [&]<typename T>(const char* key, std::optional<T>& target) {
      if (config.has(key)) target = config.find<T>(key);
      std::erase(others, key);
    };
    keys->is_given = true;
    take("method", keys->method);
    take("model", keys->model);
    take("num_speculative_tokens", keys->num_tokens);
    take("prompt_lookup_min", keys->min_ngram);
    take("prompt_lookup_max", keys->max_ngram);
    take("enable_adaptive_verification", keys->is_adaptive);
    for (const std::string& key : others) pass_over(line, key, config.json().at(key));
  };
  line.section("Speculation");
  line.json("-sc,--speculative-config", R"(Such as {"method": "ngram", "num_speculative_tokens": 4})",
            json_reader(read));
  for (const auto& [flag, key] :
       {std::pair{"method", "method"}, {"model", "model"}, {"tokens", "num_speculative_tokens"}}) {
    line.alias(fmt::format("--spec-{}", flag), fmt::format("--speculative-config.{}", key));
  }
  line.check([keys, &options] {
    if (keys->is_given) options.speculation = to_speculation(*keys);
  });
}

}  // namespace moraine::cli
