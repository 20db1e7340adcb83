#include "cli/flags/speculation_flags.h"

#include <algorithm>
#include <array>
#include <memory>

#include "base/json.h"
#include "cli/parsing/flag_values.h"
#include "cli/parsing/json_keys.h"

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

// Nothing for one of vLLM's that is missing here, which would change only the speed.
std::optional<Speculation::Method> speculation_method(const SpeculativeKeys& keys) {
  constexpr auto kMissing =
      std::to_array<std::string_view>({"custom_class", "dflash", "draft_model", "dspark", "eagle", "eagle3",
                                       "medusa", "mlp_speculator", "suffix"});
  const auto is_ngram = [](const std::optional<std::string>& name) {
    return name == "ngram" || name == "[ngram]" || name == "ngram_gpu";
  };
  const std::optional<std::string>& name = keys.method;
  if (!name && !keys.model) {
    throw UsageError("--speculative-config: \"method\" is missing; choose mtp or ngram");
  }
  if (is_ngram(name ? name : keys.model)) return Speculation::Method::ngram;
  if (!name || std::ranges::count(kMissing, *name) > 0) return std::nullopt;
  if (name == "mtp" || name->ends_with("_mtp")) {
    return keys.model ? std::nullopt : std::optional(Speculation::Method::mtp);
  }
  throw Error("--speculative-config asks for the method {}, which is not supported; use mtp or ngram", *name);
}

// A draft is accepted only if it is the token drawn, so how it is computed changes no answer.
void pass_over(CommandLine& line, const std::string& key, const Json& value) {
  constexpr auto kTuning = std::to_array<std::string_view>({"attention_backend",
                                                            "code_revision",
                                                            "disable_by_batch_size",
                                                            "disable_eagle_block_drop",
                                                            "disable_mqa_scorer",
                                                            "disable_padded_drafter_batch",
                                                            "draft_load_config",
                                                            "draft_model_config",
                                                            "draft_sample_method",
                                                            "draft_tensor_parallel_size",
                                                            "dspark_draft_topk",
                                                            "enforce_eager",
                                                            "index_share_for_mtp_iteration",
                                                            "kv_cache_dtype",
                                                            "max_model_len",
                                                            "moe_backend",
                                                            "num_speculative_tokens_per_batch_size",
                                                            "parallel_drafting",
                                                            "quantization",
                                                            "revision",
                                                            "use_heterogeneous_vocab",
                                                            "use_local_argmax_reduction"});
  const bool is_exact = (key == "acceptance_method" && value == "rejection_sampler") ||
                        (key == "rejection_sample_method" && value != "synthetic");
  if (std::ranges::count(kTuning, key) > 0 || key.starts_with("suffix_decoding_")) {
    line.ignore("--speculative-config." + key);
  } else if (is_on(value) && !is_exact) {
    line.refuse("--speculative-config." + key, "another way to draft");
  }
}

Speculation to_speculation(const SpeculativeKeys& keys, Speculation::Method method) {
  Speculation speculation{.method = method};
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
  line.check([keys, &line, &options] {
    if (!keys->is_given) return;
    if (const std::optional<Speculation::Method> method = speculation_method(*keys)) {
      options.speculation = to_speculation(*keys, *method);
    } else {
      line.ignore("--speculative-config (only ngram and the checkpoint's own mtp head draft here)");
    }
  });
}

}  // namespace moraine::cli
