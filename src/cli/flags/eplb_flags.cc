#include "cli/flags/eplb_flags.h"

#include <algorithm>
#include <array>

#include "base/json.h"
#include "checkpoint/config.h"
#include "cli/parsing/flag_values.h"
#include "cli/parsing/json_keys.h"

namespace moraine::cli {
namespace {

// They say how vLLM sends weights and what it logs. Here ranks read their own, and each move is logged.
constexpr auto kIgnoredEplbKeys =
    std::to_array<std::string_view>({"communicator", "enable_migration_batching", "log_balancedness",
                                     "log_balancedness_interval", "policy", "use_async"});

void read_eplb_config(const Config& config, CommandLine& line, EplbOptions& options) {
  for (const std::string& key : config.keys()) {
    if (key == "window_size") {
      options.window_size = config.size(key, options.window_size);
    } else if (key == "step_interval") {
      options.step_interval = config.size(key, options.step_interval);
    } else if (key == "num_redundant_experts") {
      options.num_redundant_experts = config.get(key, 0);
      if (options.num_redundant_experts < 0) config.reject(key, "must be 0 or more");
    } else if (std::ranges::count(kIgnoredEplbKeys, key) > 0) {
      line.ignore("--eplb-config." + key);
    } else {
      config.reject(key, "is not known; give window_size, step_interval or num_redundant_experts");
    }
  }
}

}  // namespace

bool read_ascend_eplb_key(std::string_view path, const Json& value, EplbOptions& options) {
  const std::string_view key = path.substr(path.rfind('.') + 1);
  const std::string text = value.is_string() ? value.get<std::string>() : to_text(value);
  if (key == "dynamic_eplb") {
    options.is_enabled = options.is_enabled || is_on(value);
  } else if (key == "num_redundant_experts" || key == "init_redundancy_expert") {
    options.num_redundant_experts = parse_integer(text, 0);
  } else if (key == "expert_heat_collection_interval" || key == "num_iterations_eplb_update") {
    options.window_size = options.step_interval = parse_integer(text, 1);
  } else if (key == "expert_map_record_path") {
    options.saved_file = text;
  } else if (key == "expert_map_path") {
    options.load_file = text;
  } else {
    return false;
  }
  return true;
}

void add_eplb_flags(CommandLine& line, EplbOptions& options) {
  line.add("--enable-eplb", "Move and replicate experts between ranks by their load", options.is_enabled);
  line.json(
      "--eplb-config", R"(Such as {"window_size": 1000, "step_interval": 3000, "num_redundant_experts": 8})",
      json_reader([&line, &options](const Config& config) { read_eplb_config(config, line, options); }));
  line.add("--save-expert-load", "FILE", "Write how many tokens each expert has had", options.saved_file);
  line.add("--expert-load", "FILE", "Place experts by such a file from the start", options.load_file);
  line.check([&line, &options] {
    if (options.num_redundant_experts > 0 && !options.places_experts()) {
      line.ignore("--eplb-config.num_redundant_experts");
    }
  });
}

}  // namespace moraine::cli
