#include "platform/cluster_estimate.h"

#include <algorithm>
#include <cmath>

#include "base/numbers.h"

namespace moraine {
namespace {

constexpr double kFloatBytes = 4;

// Reading and multiplying overlap, but not wholly.
double product_seconds(double bytes, double macs, const Cluster& cluster) {
  return std::hypot(bytes / cluster.memory_bytes_per_second, macs / cluster.macs_per_second);
}

double exchange_seconds(double count, double bytes, const Cluster& cluster) {
  return count * cluster.latency_seconds + bytes / cluster.link_bytes_per_second;
}

LayoutEstimate estimate(const ModelWork& work, const Cluster& cluster, const Layout& layout, int num_stages,
                        int num_sequences) {
  const int batch = ceil_div(num_sequences, layout.data * num_stages);
  double stage_seconds = step_seconds(work, cluster, layout, batch) / num_stages;
  if (num_stages > 1) {
    stage_seconds += exchange_seconds(1, 2.0 * batch * work.shape.hidden_size * kFloatBytes, cluster);
  }
  if (layout.num_ranks() > 1) stage_seconds += 2 * cluster.latency_seconds;  // rank 0's call, and the output
  const double bytes = work.dense_bytes / layout.tensor +
                       work.expert_bytes / (layout.expert_parallel ? layout.num_ranks() : layout.tensor);
  return {layout, num_stages, stage_seconds * num_stages,
          cluster.memory_bytes == 0 || bytes / num_stages <= cluster.memory_bytes};
}

}  // namespace

double step_seconds(const ModelWork& work, const Cluster& cluster, const Layout& layout, double batch) {
  const ModelShape& shape = work.shape;
  double seconds = product_seconds(work.dense_bytes, batch * work.dense_macs, cluster) / layout.tensor;
  if (layout.tensor > 1) {
    const double bytes = batch * work.gathered_floats * kFloatBytes * (layout.tensor - 1) / layout.tensor;
    seconds += exchange_seconds(4.0 * shape.num_layers, bytes, cluster);
  }
  if (!shape.is_moe()) return seconds;

  const int sharing = layout.expert_parallel ? layout.data : 1;
  const double chosen =
      1 - std::pow(1 - static_cast<double>(shape.top_k) / shape.num_experts, batch * sharing);
  seconds += product_seconds(chosen * work.expert_bytes, batch * sharing * work.expert_macs, cluster) /
             (layout.tensor * sharing);
  if (!layout.expert_parallel) return seconds;
  const double others = (layout.num_ranks() - 1) * (1 - std::pow(1 - 1.0 / layout.num_ranks(), shape.top_k));
  const double bytes = batch / layout.tensor * others * 2 * shape.hidden_size * kFloatBytes;
  return seconds + exchange_seconds(2.0 * shape.num_layers, bytes * shape.num_layers, cluster);
}

std::vector<LayoutEstimate> estimate_layouts(const ModelWork& work, const Cluster& cluster,
                                             int num_sequences) {
  std::vector<LayoutEstimate> estimates;
  for (int num_stages = 1; num_stages <= std::min(cluster.num_nodes, work.shape.num_layers); ++num_stages) {
    const int ranks = cluster.num_nodes / num_stages;
    for (int tensor = 1; ranks * num_stages == cluster.num_nodes && tensor <= ranks; ++tensor) {
      if (ranks % tensor != 0) continue;
      Layout layout{tensor, ranks / tensor};
      estimates.push_back(estimate(work, cluster, layout, num_stages, num_sequences));
      layout.expert_parallel = work.shape.is_moe() && layout.data > 1 && ranks <= work.shape.num_experts;
      if (layout.expert_parallel) {
        estimates.push_back(estimate(work, cluster, layout, num_stages, num_sequences));
      }
    }
  }
  std::ranges::stable_sort(estimates, {}, [](const LayoutEstimate& each) {
    return std::pair(!each.fits, each.seconds_per_token);
  });
  return estimates;
}

}  // namespace moraine
