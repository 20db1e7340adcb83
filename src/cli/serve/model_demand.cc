#include "cli/serve/model_demand.h"

#include <algorithm>
#include <ranges>

#include "device/host_memory.h"
#include "device/table/devices.h"
#include "engine/memory/deployment.h"
#include "engine/weights/expert_split.h"

namespace moraine::cli {
namespace {

constexpr int64_t kMebibyte = 1 << 20;
constexpr int kMostMebibytes = 1 << 24;

// Where more memory would give more, these are enough.
constexpr int kEnoughTokens = 8192;
constexpr int kEnoughImageTokens = 1024;
constexpr int kEnoughStates = 8;

bool is_enough(const MemoryPlan& plan, const MemoryPlan& most, const EngineOptions& options) {
  const int block_size = options.cache.block_size;
  const int length = options.model.max_model_len.value_or(kEnoughTokens);
  const CacheGroup& last = plan.groups.back();
  return plan.weights.fits == most.weights.fits &&
         plan.weights.resident_bytes == most.weights.resident_bytes &&
         plan.longest_sequence(block_size) >= std::min(length, most.longest_sequence(block_size)) &&
         plan.num_image_tokens >= std::min(kEnoughImageTokens, most.num_image_tokens) &&
         (last.retention != kRecurrent ||
          last.num_blocks >= std::min(kEnoughStates, most.groups.back().num_blocks));
}

}  // namespace

Demand demand_of(const Model& model, const EngineOptions& options) {
  const int num_ranks = options.parallel.world_size();
  if (find_device(options.device.name).has_own_memory) {
    // Whether it splits by itself shows only once the device is opened.
    const bool may_need_host =
        may_split(options) && !options.device.host_experts.num_layers && !layers_with_experts(model).empty();
    return {.least = {num_ranks * kProcessBytes + host_demand_bytes(model, options),
                      options.device.memory_utilization},
            .can_use_more = may_need_host};
  }
  const MemoryPlan most = plan_memory(model, options, {kMostMebibytes * kMebibyte});
  const auto is_too_little = [&](int mebibytes) {
    try {
      return !is_enough(plan_memory(model, options, {mebibytes * kMebibyte}), most, options);
    } catch (const Error&) {
      return true;
    }
  };
  const int mebibytes = *std::ranges::partition_point(std::views::iota(0, kMostMebibytes + 1), is_too_little);
  const bool is_cache_fixed = options.cache.kv_cache_memory_bytes || options.cache.num_blocks;
  return {.least = {num_ranks * (mebibytes * kMebibyte + kProcessBytes)},
          .can_use_more = model.has_cache() && !is_cache_fixed};
}

// An accelerator's memory shows only once it is opened.
int planned_length(const Model& model, const EngineOptions& options, const Footprint& footprint) {
  const int64_t usable_bytes =
      find_device(options.device.name).has_own_memory
          ? kMostMebibytes * kMebibyte
          : std::max<int64_t>(footprint.memory_bytes / options.parallel.world_size() - kProcessBytes, 0);
  return plan_deployment(model, options, plan_memory(model, options, {usable_bytes})).max_model_len;
}

}  // namespace moraine::cli
