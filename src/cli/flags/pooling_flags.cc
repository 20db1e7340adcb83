#include "cli/flags/pooling_flags.h"

#include <algorithm>
#include <cctype>

#include "base/json.h"
#include "cli/parsing/flag_values.h"
#include "cli/parsing/json_keys.h"

namespace moraine::cli {
namespace {

// By any name that vLLM has had for it.
void set_pooling_task(CommandLine& line, std::string_view flag, const std::string& name,
                      PoolingOptions& options) {
  if (name == "embed" || name == "embedding") {
    options.task = PoolingTask::embed;
  } else if (name == "classify" || name == "score") {
    options.task = PoolingTask::score;
  } else if (name != "auto" && name != "none") {
    line.refuse(fmt::format("{} {}", flag, name), "another task than generating, embedding and scoring");
  }
}

void set_pooling_mode(CommandLine& line, std::string name, PoolingOptions& options) {
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::toupper(c); });
  if (name == "ALL" || name == "STEP") {
    return line.refuse("--pooler-config.pooling_type " + name, "a result for each token");
  }
  if (one_of(name, {"CLS", "LAST", "MEAN"}) == "CLS") {
    options.mode = PoolingMode::cls;
  } else {
    options.mode = name == "LAST" ? PoolingMode::last_token : PoolingMode::mean;
  }
}

void read_pooler_config(CommandLine& line, const Config& config, PoolingOptions& options) {
  for (const std::string& key : config.keys()) {
    if (key == "pooling_type" || key == "seq_pooling_type") {
      set_pooling_mode(line, config.get<std::string>(key), options);
    } else if (key == "use_activation" || key == "normalize" || key == "activation") {
      options.uses_activation = config.get<bool>(key);
    } else if (key == "dimensions") {
      options.dimensions = config.size(key);
    } else if (key == "task") {
      set_pooling_task(line, "--pooler-config.task", config.get<std::string>(key), options);
    } else if (is_on(config.json().at(key))) {
      line.refuse("--pooler-config." + key, "another way to pool");
    }
  }
}

}  // namespace

void add_pooling_flags(CommandLine& line, PoolingOptions& options) {
  line.value("--runner", "NAME", "generate, or pooling to embed or score (as the checkpoint says)",
             [&line, &options](const std::string& name) {
               if (name == "draft") return line.refuse("--runner draft", "a draft model");
               if (one_of(name, {"auto", "generate", "pooling"}) != "auto") options.pools = name == "pooling";
             });
  line.value(
      "--convert", "NAME", "embed or classify (as the checkpoint says)",
      [&line, &options](const std::string& name) { set_pooling_task(line, "--convert", name, options); });
  line.value("--task", "NAME", "", [&line, &options](const std::string& name) {
    if (name != "generate") return set_pooling_task(line, "--task", name, options);
    options.pools = false;
  });
  line.json(
      "--pooler-config", R"(Such as {"pooling_type": "MEAN", "use_activation": true})",
      json_reader([&line, &options](const Config& config) { read_pooler_config(line, config, options); }));
  line.alias("--override-pooler-config", "--pooler-config");
  line.check([&options] {
    if (options.task && !options.pools.value_or(true)) {
      throw UsageError("--runner generate cannot embed or score; leave it out");
    }
  });
}

}  // namespace moraine::cli
