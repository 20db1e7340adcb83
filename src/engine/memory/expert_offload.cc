#include "engine/memory/expert_offload.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "engine/weights/expert_split.h"

namespace moraine {

// Offloading the fewest layers that fit would leave the device no memory for copies of their hottest experts.
// With twice as many layers it can hold copies of about half of the offloaded experts, and the hotter half
// gets at least half of the routes. So the host takes up to twice as many, if it has room.
void offload_experts_to_fit(Model& model, const EngineOptions& options, const MemoryBudget& budget,
                            int64_t host_bytes) {
  if (options.device.host_experts.num_layers || !may_split(options)) return;
  const std::vector<int> layers = layers_with_experts(model);
  const auto num_layers = static_cast<int>(layers.size());
  const auto offload = [&](int count) {
    leave_experts_on_host(model, count > 0 ? layers[count - 1] + 1 : 0);
  };
  const auto are_too_few = [&](int count) {
    offload(count);
    try {
      return plan_memory(model, options, budget).longest_sequence(options.cache.block_size) <
             least_length(model, options);
    } catch (const Error&) {
      return true;
    }
  };
  if (layers.empty() || !are_too_few(0)) return;
  const auto counts = std::views::iota(1, num_layers);
  const int fewest = 1 + static_cast<int>(std::ranges::partition_point(counts, are_too_few) - counts.begin());

  const auto fit_the_host = [&](int count) {
    offload(count);
    const ExpertSplit split = expert_split(model);
    return split.host_bytes + split.table_bytes <= host_bytes / 4 * 3;
  };
  const int most = options.device.host_experts.copy_bytes ? fewest : std::min(2 * fewest, num_layers);
  const auto more = std::views::iota(fewest + 1, most + 1);
  offload(fewest + static_cast<int>(std::ranges::partition_point(more, fit_the_host) - more.begin()));
}

}  // namespace moraine
