#include "cli/flags/ascend_flags.h"

#include <algorithm>
#include <array>
#include <memory>

#include "base/json.h"
#include "base/numbers.h"
#include "cli/flags/eplb_flags.h"
#include "cli/parsing/flag_values.h"
#include "cli/parsing/json_keys.h"
#include "platform/platform.h"

namespace moraine::cli {
namespace {

struct MissingAscendFeature {
  std::string_view key;  // a part of the path, as keys have moved into groups from release to release
  const char* feature;
};

constexpr const char* kOtherScheduler = "another scheduler";

// The other keys that vllm-ascend reads choose kernels, layouts and streams, or ask for what the scheduler
// here does anyway: short prompts pass, steps are paced, replicas are balanced, and what is preempted is
// recomputed.
constexpr auto kMissingAscendFeatures = std::to_array<MissingAscendFeature>({
    {"batch_job_sched_config.enabled", kOtherScheduler},
    {"dyntra_lb_config.enabled", kOtherScheduler},
    {"kv_cache_dtype", "an int8 cache"},
    {"enable_block_verify", "accepting drafts that the model would not draw"},
    {"enable_entropy_verify", "accepting drafts that the model would not draw"},
    {"dump_config", "dumping tensors to disk"},
    {"rl_config.enabled", "replacing weights while serving"},
});

// The keys whose meaning depends on other flags.
struct Mc2Keys {
  std::optional<bool> is_hierarchical;
  bool holds_prefill = false;
};

void choose_hierarchy(bool is_hierarchical, EngineOptions& options) {
  constexpr const char* kKey = "--additional-config.enable_mc2_hierarchy_comm";
  if (options.parallel.moe_dispatcher) {
    if (is_hierarchical == (options.parallel.moe_dispatcher == DispatchMethod::mc2_hierarchical)) return;
    throw UsageError("{} contradicts --moe-dispatcher; give only one", kKey);
  }
  const Platform platform = parse_platform(options.parallel.platform);
  if (platform == Platform::a2) {  // whose MC2 is hierarchical anyway
    if (is_hierarchical) return;
    throw Error("{} is false, but the rule of a2 has only hierarchical MC2; use --moe-dispatcher mc2", kKey);
  }
  if (!is_hierarchical) return;
  if (is_ascend(platform) && platform != Platform::a3) throw Error("{} is for a2 and a3; leave it out", kKey);
  options.parallel.moe_dispatcher = DispatchMethod::mc2_hierarchical;
}

void make_room_for_prefill(EngineOptions& options) {
  constexpr int64_t kMaxTokensPerRank = 512;  // as vllm-ascend has it
  if (options.parallel.mc2_capacity) {
    throw UsageError(
        "--additional-config.enable_prefill_mc2 and --mc2-capacity both set the capacity; give only one");
  }
  const int64_t ranks = std::min(options.parallel.layout.tensor, kMaxRanks);
  options.parallel.mc2_capacity =
      ranks * std::min(ceil_div(int64_t{options.scheduler.max_num_batched_tokens}, ranks), kMaxTokensPerRank);
}

}  // namespace

void add_ascend_flags(CommandLine& line, EngineOptions& options) {
  const auto mc2 = std::make_shared<Mc2Keys>();
  const auto read = [&line, &options, mc2](const Config& config) {
    for_each_key(config.json(), [&](const std::string& path, const Json& value) {
      const auto* missing = std::ranges::find_if(
          kMissingAscendFeatures,
          [&](const MissingAscendFeature& one) { return path.find(one.key) != path.npos; });
      if (path == "torchair_graph_config.graph_batch_sizes") {
        const auto sizes =
            config.get<Config>("torchair_graph_config").get<std::vector<int>>("graph_batch_sizes");
        if (!options.graphs.graph_batch_sizes) options.graphs.graph_batch_sizes.emplace();
        std::ranges::copy(sizes, std::back_inserter(*options.graphs.graph_batch_sizes));
      } else if (path == "enable_mc2_hierarchy_comm") {
        mc2->is_hierarchical = is_on(value);
      } else if (path == "enable_prefill_mc2") {
        mc2->holds_prefill = is_on(value);
      } else if (read_ascend_eplb_key(path, value, options.parallel.eplb)) {
        return;
      } else if (missing == kMissingAscendFeatures.end()) {
        line.ignore("--additional-config." + path);
      } else if (is_on(value)) {
        line.refuse("--additional-config." + path, missing->feature);
      }
    });
  };
  line.json("--additional-config", "vllm-ascend's keys for graph sizes, MC2 and rebalancing",
            json_reader(read));
  line.check([&options, mc2] {
    if (mc2->is_hierarchical) choose_hierarchy(*mc2->is_hierarchical, options);
    if (mc2->holds_prefill) make_room_for_prefill(options);
  });
}

}  // namespace moraine::cli
