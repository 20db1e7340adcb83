#include "cli/speculation_flags.h"

#include <algorithm>
#include <memory>

#include "cli/flag_values.h"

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

Speculation to_speculation(const SpeculativeKeys& keys) {
  Speculation speculation{.method = speculation_method(keys)};
  if (!keys.num_tokens && speculation.method == Speculation::Method::ngram) {
    throw UsageError("--speculative-config: \"num_speculative_tokens\" is missing; try 4");
  }
  speculation.num_tokens = keys.num_tokens.value_or(speculation.num_tokens);
  speculation.max_ngram =
      keys.max_ngram.value_or(std::max(speculation.max_ngram, keys.min_ngram.value_or(0)));
  speculation.min_ngram = keys.min_ngram.value_or(std::min(speculation.min_ngram, speculation.max_ngram));
  return speculation;
}

}  // namespace

void add_speculation_flags(CommandLine& line, EngineOptions& options) {
  const auto keys = std::make_shared<SpeculativeKeys>();
  // A draft is accepted only if it is the token drawn, so no other key can change an answer.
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
    for (const std::string& key : others) line.ignore("--speculative-config." + key);
  };
  line.section("Speculation");
  line.json("--speculative-config", R"(Such as {"method": "ngram", "num_speculative_tokens": 4})",
            json_reader(read));
  line.check([keys, &options] {
    if (keys->is_given) options.speculation = to_speculation(*keys);
  });
}

}  // namespace moraine::cli
