#include "engine/options.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/machine.h"
#include "device/table/devices.h"
#include "platform/platform.h"

namespace moraine {
namespace {

constexpr int kMaxTokenCount = 1 << 24;
constexpr int kMaxThreads = 1024;

void require_within(std::string_view what, std::optional<int64_t> value, int64_t most) {
  if (value && (*value < 1 || *value > most)) {
    throw Error("{} is {}, but must be from 1 to {}", what, *value, most);
  }
}

void check(const SchedulerOptions& options) {
  require_within("--max-num-seqs", options.max_num_seqs, 1 << 16);
  require_within("--max-num-batched-tokens", options.max_num_batched_tokens, 1 << 20);
  if (options.long_prefill_token_threshold != 0) {
    require_within("--long-prefill-token-threshold", options.long_prefill_token_threshold, kMaxTokenCount);
  }
}

void check(const CacheOptions& options) {
  require_within("--block-size", options.block_size, 4096);
  require_within("--num-gpu-blocks-override", options.num_blocks,
                 std::numeric_limits<int>::max() / options.block_size);
  require_within("--kv-cache-memory-bytes", options.kv_cache_memory_bytes,
                 std::numeric_limits<int64_t>::max());
  if (options.prefix_cache_disk_bytes && options.prefix_cache_dir.empty()) {
    throw Error("--prefix-cache-disk-bytes bounds the folder of --prefix-cache-dir; give that too");
  }
  if (!options.prefix_cache_dir.empty() && !options.enable_prefix_caching) {
    throw Error("--prefix-cache-dir has nothing to keep with --no-enable-prefix-caching; leave one out");
  }
}

void check_block_size(int block_size, const DeviceType& device) {
  if (device.block_sizes.empty() || std::ranges::count(device.block_sizes, block_size) > 0) return;
  throw Error("--block-size is {}, but on --device {} it must be one of {}", block_size, device.name,
              fmt::join(device.block_sizes, ", "));
}

void check(const DeviceOptions& options) {
  require_within("--threads", options.threads, kMaxThreads);
  if (const double share = options.memory_utilization; std::isnan(share) || share <= 0 || share > 1) {
    throw Error("--gpu-memory-utilization is {}, but must be above 0 and at most 1", share);
  }
}

void check(const WeightOptions& options, const DeviceOptions& device) {
  if (!options.memory_bytes && options.cache_dir.empty()) return;
  const DeviceType& type = find_device(device.name);
  if (type.has_own_memory && device.host_experts.num_layers.value_or(0) == 0) {
    throw Error(
        "{} is for --device cpu, since --device {} keeps weights in memory of its own; leave it out{}",
        options.memory_bytes ? "--weight-memory-bytes" : "--weight-cache-dir", device.name,
        type.works_beside_host ? ", or add --cpu-moe or --n-cpu-moe" : "");
  }
  if (options.memory_bytes.value_or(0) < 0) {
    throw Error("--weight-memory-bytes is {}, but must be 0 or more", *options.memory_bytes);
  }
}

void check(const ParallelOptions& options) {
  constexpr int kSecondsInADay = 86400;
  const Layout& layout = options.layout;
  parse_platform(options.platform);
  require_within("--tensor-parallel-size", layout.tensor, kMaxRanks);
  require_within("--data-parallel-size", layout.data, kMaxRanks);
  require_within("--pipeline-parallel-size", options.num_stages, kMaxRanks);
  if (options.world_size() > kMaxRanks) {
    throw Error("-tp {} -dp {}{} makes {} ranks, but the limit is {}", layout.tensor, layout.data,
                options.num_stages > 1 ? fmt::format(" -pp {}", options.num_stages) : "",
                options.world_size(), kMaxRanks);
  }
  require_within("--mc2-capacity", options.mc2_capacity, kMaxTokenCount);
  require_within("--ranks-per-node", options.ranks_per_node, kMaxRanks);
  require_within("--rank-timeout", options.rank_timeout_s, kSecondsInADay);
}

void check(const EplbOptions& eplb, const Layout& layout, const DeviceOptions& device) {
  if (!eplb.places_experts()) return;
  const char* flag = eplb.is_enabled ? "--enable-eplb" : "--expert-load";
  if (layout.num_expert_ranks() == 1) {
    throw Error("{} places experts on ranks, so it needs --enable-expert-parallel, and -tp or -dp", flag);
  }
  if (find_device(device.name).has_own_memory) {
    throw Error("{} is for --device cpu, since --device {} cannot move experts; leave it out", flag,
                device.name);
  }
}

void check(const HostExpertOptions& options, const DeviceType& device, int num_ranks) {
  if (options.num_layers.value_or(0) == 0 || !device.has_own_memory) return;
  const char* flag = options.num_layers == HostExpertOptions::kAllLayers ? "--cpu-moe" : "--n-cpu-moe";
  if (!device.works_beside_host) {
    throw Error("{} is for --device cuda, since --device {} cannot leave experts to the CPU; leave it out",
                flag, device.name);
  }
  if (num_ranks > 1) {
    throw Error("{} is for one {}, and there are {}; leave out -tp, -dp and -pp", flag, device.rank_noun,
                num_ranks);
  }
}

void check(const GraphOptions& options) {
  for (const int size : options.capture_sizes) require_within("a graph size", size, kMaxTokenCount);
  for (const int size : options.graph_batch_sizes.value_or(std::vector<int>())) {
    require_within("a graph batch size", size, kMaxTokenCount);
  }
  require_within("--max-graphs", options.max_graphs, std::numeric_limits<int>::max());
}

void check(const Speculation& speculation) {
  require_within("num_speculative_tokens in --speculative-config", speculation.num_tokens,
                 Speculation::kMaxTokens);
  require_within("prompt_lookup_max in --speculative-config", speculation.max_ngram, Speculation::kMaxNgram);
  require_within("prompt_lookup_min in --speculative-config", speculation.min_ngram, speculation.max_ngram);
}

}  // namespace

void check_options(const EngineOptions& options) {
  require_within("--max-model-len", options.model.max_model_len, kMaxTokenCount);
  check(options.scheduler);
  check(options.cache);
  check(options.device);
  check(options.weights, options.device);
  check_block_size(options.cache.block_size, find_device(options.device.name));
  check(options.parallel);
  check(options.parallel.eplb, options.parallel.layout, options.device);
  check(options.device.host_experts, find_device(options.device.name), options.parallel.world_size());
  check(options.graphs);
  if (options.speculation) check(*options.speculation);
}

int thread_count(const DeviceOptions& options, int num_sharing_cores) {
  return options.threads ? *options.threads : std::max(usable_cores() / num_sharing_cores, 1);
}

StepRules step_rules(ModelShape model, const EngineOptions& options) {
  check_options(options);
  // Qwen3-Next has a head of one layer, which its config does not mention.
  model.num_mtp_layers = options.has_draft_head() ? std::max(model.num_mtp_layers, 1) : 0;
  const StepShape shape{options.parallel.layout.tensor, options.tokens_per_request(),
                        options.scheduler.max_num_seqs, options.scheduler.max_num_batched_tokens};
  const bool runs_operators = find_device(options.device.name).detect_platform != nullptr;
  return step_rules(model, shape, options.parallel, options.graphs, runs_operators);
}

}  // namespace moraine
