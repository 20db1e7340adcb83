#include <algorithm>

#include "base/json.h"
#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/flags/server_flags.h"
#include "cli/output.h"
#include "cli/plan/cluster_plan.h"
#include "cli/plan/forecast.h"
#include "cli/plan/layout_fit.h"
#include "cli/plan/rank_memory.h"
#include "engine/balancing/load_file.h"
#include "engine/options.h"

namespace moraine::cli {
namespace {

Imbalance imbalance_of(const ExpertLoads& loads, const ParallelOptions& options) {
  const int num_ranks = options.layout.num_ranks();
  const auto num_layers = static_cast<double>(loads.size());
  Imbalance mean;
  for (const auto& [layer, load] : loads) {
    const int count = static_cast<int>(load.size());
    const int num_redundant = std::min(options.eplb.num_redundant_experts, count * (num_ranks - 1));
    mean.plain += imbalance(plain_placement(count, 0, num_ranks), load) / num_layers;
    const ExpertPlacement placement = balanced_placement(load, num_redundant, num_ranks);
    mean.balanced += imbalance(placement, load) / num_layers;
    mean.placements[std::to_string(layer)] = placement;
  }
  return mean;
}

// The smallest step, the largest, and one on each side of the MC2 capacity.
std::vector<int> default_token_counts(const StepRules& rules) {
  const int most = rules.shape.max_num_batched_tokens;
  std::vector<int> tokens = {1, std::min(rules.mc2_capacity, most), std::min(rules.mc2_capacity + 1, most),
                             most};
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
  return tokens;
}

// Without --device, a platform's plan is that of the device which runs on it.
void choose_device(EngineOptions& options) {
  const Platform platform = parse_platform(options.parallel.platform);
  if (is_ascend(platform) && platform != Platform::a5) options.device.name = "ascend";
  if (platform == Platform::cuda && options.device.host_experts.num_layers) options.device.name = "cuda";
}

}  // namespace

void plan(CommandLine& line) {
  bool as_json = false;
  std::vector<int> tokens;
  line.add("--json", "Print JSON", as_json);
  line.value("--tokens", "N,N", "Steps to show, in tokens of the busiest replica (around the capacity)",
             [&tokens](const std::string& list) { tokens = parse_integers(list, 0); });

  std::optional<int64_t> device_bytes;
  line.value(
      "--device-memory-bytes", "BYTES", "Memory of each device, such as 32G (the platform's usual)",
      [&device_bytes](const std::string& text) { device_bytes = parse_integer(text, 1, int64_t{1} << 50); });

  ClusterPlan cluster(line);

  // This check comes before those of the engine's flags, which depend on the device.
  EngineOptions* given_options = nullptr;
  line.check([&] {
    if (line.given({"--device"}).empty()) choose_device(*given_options);
  });

  // Whatever `serve` takes, so that a command line can be planned as it stands.
  ServerOptions unused;
  add_server_flags(line, unused);
  line.toggle("--profile", "", [] {});
  ServingFlags serving(line);
  given_options = &serving.engine().options;
  line.alias("-q", "--quantization");
  line.without_effect({"Engine", "Images", "Requests", "Server", "--load-format", "--rank-timeout",
                       "--tokenizer", "--tokenizer-revision"},
                      {"--device", "--gpu-memory-utilization", "--language-model-only"});
  line.parse();

  const EngineOptions& options = *given_options;
  if (!device_bytes) device_bytes = device_memory_bytes(parse_platform(options.parallel.platform));
  const Checkpoint checkpoint = serving.model().open_without_weights(/*with_tokenizer=*/false);
  Forecast forecast{checkpoint.name, options, step_rules(model_shape(checkpoint), options)};
  forecast.memory = rank_memory(checkpoint, options, usable_part(device_bytes, options), forecast.rules);
  if (forecast.memory && device_bytes) {
    forecast.fit = judge_layout(checkpoint, options, *forecast.memory, *device_bytes);
  }
  forecast.tokens = tokens.empty() ? default_token_counts(forecast.rules) : tokens;
  if (const std::string& file = options.parallel.eplb.load_file; !file.empty()) {
    forecast.imbalance = imbalance_of(read_expert_loads(file, forecast.rules.model), options.parallel);
  }
  cluster.estimate(checkpoint, options, device_bytes);
  if (!as_json) return print(forecast_text(forecast) + cluster.text());
  Json json = forecast_json(forecast);
  json["layouts"] = cluster.json();
  print(to_text(json, 2) + "\n");
}

}  // namespace moraine::cli
