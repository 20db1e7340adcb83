#include "cli/plan/cluster_plan.h"

#include <ranges>

#include "base/json.h"
#include "cli/parsing/flag_values.h"
#include "engine/open_model.h"
#include "models/pipeline_stage.h"

namespace moraine::cli {
namespace {

std::string flags_of(const LayoutEstimate& estimate) {
  const Layout& layout = estimate.layout;
  return fmt::format("-pp {} -tp {} -dp {}{}", estimate.num_stages, layout.tensor, layout.data,
                     layout.expert_parallel ? " -ep" : "");
}

bool can_be_cut(const Checkpoint& checkpoint, EngineOptions options, const LayoutEstimate& estimate) try {
  options.parallel.layout = estimate.layout;
  options.parallel.num_stages = estimate.num_stages;
  open_model(checkpoint, options);
  return true;
} catch (const Error&) {
  return false;
}

}  // namespace

ClusterPlan::ClusterPlan(CommandLine& line) {
  const auto add = [&line](const char* name, const char* help, double unit, double& target) {
    line.value(name, "X", fmt::format("{} ({:g})", help, target / unit),
               [unit, &target](const std::string& text) { target = unit * parse_number(text, 1e-6); });
  };
  line.add("--nodes", "Estimate which layout is best on so many nodes", num_nodes_);
  line.add("--concurrency", "Sequences that decode at once there", num_sequences_);
  add("--memory-bandwidth", "A node's GB/s from memory", 1e9, cluster_.memory_bytes_per_second);
  add("--compute", "A node's GMAC/s with these weights", 1e9, cluster_.macs_per_second);
  add("--link-bandwidth", "Gbit/s between nodes", 1e9 / 8, cluster_.link_bytes_per_second);
  add("--link-latency", "Milliseconds from one node to another", 1e-3, cluster_.latency_seconds);
  line.check([this] {
    if (num_nodes_ > kMaxRanks) throw UsageError("--nodes may be {} at most", kMaxRanks);
  });
}

void ClusterPlan::estimate(const Checkpoint& checkpoint, EngineOptions options,
                           std::optional<int64_t> node_bytes) {
  constexpr double kShareOfWeights = 0.8;  // the rest is for the cache
  if (!num_nodes_) return;
  cluster_.num_nodes = *num_nodes_;
  cluster_.memory_bytes = kShareOfWeights * static_cast<double>(node_bytes.value_or(0));
  options.model.dummy_weights = !checkpoint.gguf;
  options.parallel = {.platform = options.parallel.platform};
  estimates_ = estimate_layouts(work_of(open_model(checkpoint, options)), cluster_, num_sequences_);
  std::erase_if(estimates_,
                [&](const LayoutEstimate& each) { return !can_be_cut(checkpoint, options, each); });
}

Json ClusterPlan::json() const {
  Json layouts = Json::array();
  for (const LayoutEstimate& each : estimates_) {
    layouts.push_back({{"flags", flags_of(each)},
                       {"estimated_tokens_per_second", num_sequences_ / each.seconds_per_token},
                       {"fits", each.fits}});
  }
  return layouts;
}

std::string ClusterPlan::text() const {
  constexpr int kMostListed = 8;
  if (estimates_.empty()) return "";
  std::string text = fmt::format(
      "\nAn estimate for {} on {}, each with {:g} GB/s and {:g} GMAC/s, {:g} Gbit/s and {:g} ms apart.\n"
      "It has been compared with runs on two CPU nodes only.\n{:<28}{:>16}{:>12}\n",
      counted(num_sequences_, "sequence"), counted(cluster_.num_nodes, "node"),
      cluster_.memory_bytes_per_second / 1e9, cluster_.macs_per_second / 1e9,
      cluster_.link_bytes_per_second * 8 / 1e9, cluster_.latency_seconds * 1e3, "layout", "tokens a second",
      "ms a token");
  for (const LayoutEstimate& each : estimates_ | std::views::take(kMostListed)) {
    const char* remark = &each == estimates_.data() ? "  the best" : "";
    text +=
        fmt::format("{:<28}{:>16.0f}{:>12.1f}{}\n", flags_of(each), num_sequences_ / each.seconds_per_token,
                    each.seconds_per_token * 1e3, each.fits ? remark : "  does not fit");
  }
  return text;
}

}  // namespace moraine::cli
