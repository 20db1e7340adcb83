#include "device/device.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "device/host_experts.h"

namespace moraine {

void Plan::run(const Step& step, std::span<const Binding> inputs) {
  start(step, inputs, {});
  finish();
}

bool Plan::run_part(const Step& step, std::span<const Binding> inputs, int /*part*/) {
  run(step, inputs);
  return true;
}

ResultRows Plan::fetch_all(std::string_view name) {
  std::vector<int> rows(result(name).num_rows);
  std::iota(rows.begin(), rows.end(), 0);
  return fetch(name, rows);
}

void Device::map_weights(WeightFiles& /*files*/, const Residency& /*residency*/) {
  throw Error("{} cannot run weights from a file", name());
}

std::unique_ptr<HostExperts> Device::load_experts(const Graph& /*experts*/, int /*max_tokens*/) {
  throw Error("{} cannot run the experts of another device", name());
}

void Device::work_beside(const ExpertHost& /*host*/) {
  throw Error("{} cannot leave experts to the host", name());
}

void require_block(const Graph& graph, const Capacity& capacity, int group, int block, size_t size) {
  const std::vector<CacheGroup>& groups = capacity.cache_groups;
  if (group < 0 || group >= std::ssize(groups) || block < 0 || block >= groups[group].num_blocks) {
    throw Error("the cache has no block {} in group {}", block, group);
  }
  const int64_t bytes =
      block_bytes(graph, groups[group].retention, capacity.block_size, capacity.cache_element);
  if (static_cast<int64_t>(size) != bytes) {
    throw Error("a block of group {} has {} bytes, not {}", group, bytes, size);
  }
}

int64_t usable_share(int64_t total_bytes, int64_t free_bytes, double memory_utilization) {
  constexpr int kReservedShare = 32;
  const auto allowed = static_cast<int64_t>(memory_utilization * static_cast<double>(total_bytes));
  return std::max<int64_t>(std::min(allowed, free_bytes) - total_bytes / kReservedShare, 0);
}

// An arena holds a few values as large as the largest. Of the room for rows that other ranks might send,
// about a replica's worth is used.
int64_t estimate_activation_bytes(const Graph& graph, const Capacity& capacity) {
  constexpr int kValuesAlive = 3;
  int64_t largest = 0;
  for (const ValueType& type : graph.values) {
    const int64_t rows = std::min(capacity.num_rows(type.rows), capacity.num_tokens);
    largest = std::max(largest, rows * type.copies * type.width * dtype_bytes(type.element));
  }
  return kValuesAlive * largest;
}

}  // namespace moraine
