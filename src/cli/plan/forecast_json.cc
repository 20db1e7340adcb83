#include "cli/plan/forecast.h"
#include "platform/graph_sizes.h"
#include "platform/mc2_limits.h"

namespace moraine::cli {
namespace {

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json dispatch_json(const Forecast& plan) {
  Json steps = Json::array();
  if (!plan.rules.is_moe) return steps;
  for (const int tokens : plan.tokens) {
    const DispatchChoice choice = plan.rules.choose(tokens);
    steps.push_back({{"tokens", tokens},
                     {"method", name_of(choice.method)},
                     {"reason", choice.reason},
                     {"graph_size", or_null(plan.rules.graph_size_for(tokens))}});
  }
  return steps;
}

Json budget_json(const std::optional<StreamBudget>& budget) {
  if (!budget) return nullptr;
  return {{"streams", StreamBudget::kUsableStreams},
          {"reserved", budget->reserved},
          {"pieces", budget->pieces},
          {"streams_per_piece", budget->streams_per_piece},
          {"max_graphs", budget->max_graphs()}};
}

Json layout_json(const std::optional<Layout>& layout) {
  if (!layout) return nullptr;
  return {{"tp_size", layout->tensor}, {"dp_size", layout->data}, {"ep_size", layout->num_expert_ranks()}};
}

Json split_json(const std::optional<PlannedSplit>& split) {
  if (!split) return nullptr;
  return {{"layers", split->experts.layers},         {"automatic", split->is_automatic},
          {"host_bytes", split->experts.host_bytes}, {"device_weight_bytes", split->device_weight_bytes},
          {"copy_bytes", split->copy_bytes},         {"cache_tokens", split->cache_tokens}};
}

}  // namespace

Json forecast_json(const Forecast& plan) {
  const StepRules& rules = plan.rules;
  const Layout& layout = rules.dispatch.layout;
  const DecodePadding padding = decode_padding(rules.graph_sizes, rules.shape);
  return {{"model", plan.model},
          {"platform", name_of(rules.dispatch.platform)},
          {"moe", rules.is_moe},
          {"tp_size", layout.tensor},
          {"dp_size", layout.data},
          {"pp_size", plan.options.parallel.num_stages},
          {"ep_size", layout.num_expert_ranks()},
          {"expert_imbalance",
           plan.imbalance ? Json{{"plain", plan.imbalance->plain}, {"balanced", plan.imbalance->balanced}}
                          : Json()},
          {"expert_placement", plan.imbalance ? plan.imbalance->placements : Json()},
          {"nodes", plan.num_nodes()},
          {"tokens_per_request", rules.shape.tokens_per_request},
          {"max_num_seqs", rules.shape.max_num_seqs},
          {"mc2_capacity", rules.mc2_capacity},
          {"hccl_buffsize_mb", or_null(hccl_buffsize_mb(rules.dispatch, rules.model))},
          {"graph_sizes", rules.graph_sizes},
          {"graph_padding",
           {{"max_requests", padding.max_requests},
            {"max_tokens", padding.max_tokens},
            {"share", padding.share}}},
          {"max_graphs", or_null(rules.max_graphs)},
          {"stream_budget", budget_json(rules.budget)},
          {"dispatch", dispatch_json(plan)},
          {"weight_bytes_per_rank", plan.memory ? Json(plan.memory->weight_bytes) : Json()},
          {"kv_bytes_per_token", plan.memory ? Json(plan.memory->kv_bytes_per_token) : Json()},
          {"estimated", !plan.memory || plan.memory->is_estimate},
          {"device_memory_bytes", plan.fit ? Json(plan.fit->device_bytes) : Json()},
          {"fits", plan.fit ? Json(plan.fit->fits) : Json()},
          {"experts_on_host", plan.memory ? split_json(plan.memory->split) : Json()},
          {"would_start", plan.memory && plan.memory->would_start},
          {"fitting_layout", plan.fit ? layout_json(plan.fit->other_layout) : Json()},
          {"notes", rules.notes},
          {"warnings", rules.warnings}};
}

}  // namespace moraine::cli
