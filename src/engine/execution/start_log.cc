#include "engine/execution/start_log.h"

#include <algorithm>

#include "base/log.h"
#include "device/table/devices.h"
#include "engine/memory/model_sizes.h"
#include "models/pooling_model.h"
#include "platform/graph_sizes.h"

namespace moraine {
namespace {

void log_layout(const OpenModel& open, const StepRules& rules, int num_machines,
                std::span<const ShardInfo> shards) {
  const ParallelOptions& parallel = open.options.parallel;
  const int num_ranks = parallel.world_size();
  const int num_nodes = open.ranks_per_node ? ceil_div(num_ranks, *open.ranks_per_node) : num_machines;
  log_info("{} (tp {} x dp {}{}, ep {}) in {} on {}, each with up to {} of weights; platform {}: {}",
           counted(num_ranks, find_device(open.options.device.name).rank_noun), parallel.layout.tensor,
           parallel.layout.data, parallel.num_stages > 1 ? fmt::format(" x pp {}", parallel.num_stages) : "",
           rules.dispatch.layout.num_expert_ranks(), counted(num_nodes, "node"),
           counted(num_machines, "machine"),
           format_bytes(std::ranges::max(shards, {}, &ShardInfo::weight_bytes).weight_bytes),
           parallel.platform, rules.is_moe ? rules.describe_dispatch() : "nothing to dispatch");
}

void log_stages(const ParallelOptions& parallel, int num_layers, std::span<const ShardInfo> shards) {
  const std::vector<int>& firsts = parallel.first_layers;
  for (int stage = 0; stage < parallel.num_stages; ++stage) {
    const int rank = parallel.first_rank_of(stage);
    const int end = stage + 1 < parallel.num_stages ? firsts[stage + 1] : num_layers;
    log_info("stage {} has layers {} to {}, on {} from rank {}, with {} of weights there", stage,
             firsts[stage], end - 1, counted(parallel.layout.num_ranks(), "rank"), rank,
             format_bytes(shards[rank].weight_bytes));
  }
}

}  // namespace

void log_ranks(const OpenModel& open, const StepRules& rules, World* world,
               std::span<const ShardInfo> shards) {
  for (const std::string& note : rules.notes) log_info("{}", note);
  if (!rules.notes.empty() && !rules.graph_sizes.empty()) {
    log_info("capturing graphs for {} tokens", describe_sizes(rules.graph_sizes));
  }
  for (const std::string& warning : rules.warnings) log_warning("{}", warning);
  const DeviceType& device = find_device(open.options.device.name);
  if (!device.caveat.empty()) log_warning("{}", device.caveat);

  const ParallelOptions& parallel = open.options.parallel;
  if (world != nullptr || parse_platform(parallel.platform) != Platform::cpu) {
    log_layout(open, rules, world != nullptr ? world->machines().num_nodes() : 1, shards);
  }
  if (parallel.num_stages > 1) log_stages(parallel, rules.model.num_layers, shards);
}

void log_start(const Executor& executor, const EngineOptions& options) {
  Worker& worker = executor.own_worker();
  const Model& model = worker.model();
  const Deployment& deployment = executor.deployment();
  if (model.pooling) log_info("{}", describe_pooling(model));
  if (!model.has_cache()) {
    return log_info("{}{}: {} of weights, texts of up to {} tokens, {} threads, {}", model.family,
                    executor.world() ? ", rank 0" : "", format_bytes(weight_bytes(model)),
                    deployment.max_model_len, worker.pool().size(), worker.device().name());
  }
  const std::vector<CacheGroup>& groups = deployment.capacity.cache_groups;
  log_info(
      "{}{}: {} of weights, a cache of up to {} ({} tokens), requests of up to {} tokens, {} threads, {}",
      model.family, executor.world() ? ", rank 0" : "", format_bytes(weight_bytes(model)),
      format_bytes(deployment.cache_bytes),
      int64_t{groups[0].num_blocks} * groups[0].retention.positions_per_block(deployment.capacity.block_size),
      deployment.max_model_len, worker.pool().size(), worker.device().name());
  if (groups.back().retention != kRecurrent) return;
  log_info("room for {} recurrent states of {}, for running requests, their drafts and cached prefixes",
           groups.back().num_blocks, format_bytes(block_bytes(model, options, kRecurrent)));
}

}  // namespace moraine
