#include "cli/plan/layout_fit.h"

#include <algorithm>

#include "device/table/devices.h"

namespace moraine::cli {
namespace {

// Without --max-model-len the length shrinks to the cache, but less than this is of little use.
constexpr int kLeastUsefulTokens = 4096;
constexpr int kUsualNodeSize = 8;

// By ranks, and among as many from the most tensor ranks down. Only experts are spread over replicas.
std::vector<Layout> larger_layouts(const Layout& given, int node_size, bool is_moe) {
  std::vector<Layout> layouts;
  for (int ranks = 2; ranks <= kMaxRanks; ranks *= 2) {
    for (int tensor = is_moe ? std::min(ranks, node_size) : ranks; ranks >= given.num_ranks() && tensor >= 1;
         tensor /= 2) {
      if (is_moe || tensor == ranks) layouts.push_back({tensor, ranks / tensor, is_moe});
    }
  }
  return layouts;
}

}  // namespace

std::optional<int64_t> usable_part(std::optional<int64_t> device_bytes, const EngineOptions& options) {
  if (!device_bytes || parse_platform(options.parallel.platform) == Platform::cpu) return device_bytes;
  return usable_share(*device_bytes, *device_bytes, options.device.memory_utilization);
}

LayoutFit judge_layout(const Checkpoint& checkpoint, EngineOptions options, const RankMemory& memory,
                       int64_t device_bytes) {
  const int64_t usable = *usable_part(device_bytes, options);
  LayoutFit fit{device_bytes, options.model.max_model_len.value_or(kLeastUsefulTokens)};
  if (!options.model.max_model_len && (options.cache.num_blocks || options.cache.kv_cache_memory_bytes)) {
    fit.wanted_tokens = 1;
  }
  fit.fits = memory.cache_tokens >= fit.wanted_tokens;
  if (fit.fits) return fit;

  const Layout given = options.parallel.layout;
  const int node = node_size(parse_platform(options.parallel.platform)).value_or(kUsualNodeSize);
  for (const Layout& layout : larger_layouts(given, node, model_shape(checkpoint).is_moe())) {
    // No layout shares the weights out better than evenly, and counting one takes a moment.
    if (memory.weight_bytes / layout.num_ranks() > usable) continue;
    options.parallel.layout = layout;
    options.device.host_experts = {};
    if (!layout.expert_parallel) options.parallel.eplb = {};
    Remarks unread;
    const std::optional<RankMemory> other = rank_memory(checkpoint, options, usable, unread);
    const bool is_no_worse =
        other && other->is_estimate <= memory.is_estimate && other->would_start >= memory.would_start;
    if (is_no_worse && other->cache_tokens >= fit.wanted_tokens) {
      fit.other_layout = layout;
      break;
    }
  }
  return fit;
}

}  // namespace moraine::cli
