#include <fmt/format.h>

#include "cli/plan/forecast.h"
#include "platform/graph_sizes.h"
#include "platform/mc2_limits.h"

namespace moraine::cli {
namespace {

bool uses_mc2(const StepRules& rules) { return is_mc2(rules.choose(0).method); }

std::string table_row(std::string_view label, std::string_view text) {
  return fmt::format("{:<16}{}\n", label, text);
}

std::string deployment_rows(const Forecast& plan) {
  const StepRules& rules = plan.rules;
  const Layout& layout = rules.dispatch.layout;
  const ModelShape& model = rules.model;
  const std::string kind =
      rules.is_moe ? fmt::format("top {} of {} experts", model.top_k, model.num_experts) : "dense";
  std::string text = table_row("model", fmt::format("{}: {} layers, {}", plan.model, model.num_layers, kind));
  text +=
      table_row("platform", fmt::format("{}{}", name_of(rules.dispatch.platform),
                                        rules.budget ? ", by CANN's documents; nothing is measured" : ""));
  const ParallelOptions& parallel = plan.options.parallel;
  text += table_row(
      "ranks", fmt::format("{} = tp {} x dp {}{}, on {}", parallel.world_size(), layout.tensor, layout.data,
                           parallel.num_stages > 1 ? fmt::format(" x pp {}", parallel.num_stages) : "",
                           counted(plan.num_nodes(), "node")));
  if (!rules.is_moe) return text;
  const int num_slots =
      model.num_experts + (parallel.eplb.places_experts() ? parallel.eplb.num_redundant_experts : 0);
  text += table_row("experts", layout.expert_parallel ? fmt::format("whole, up to {} on each rank",
                                                                    ceil_div(num_slots, layout.num_ranks()))
                                                      : "all in every replica, sliced over its tensor ranks");
  if (!plan.imbalance) return text;
  return text +
         table_row("load",
                   fmt::format("the fullest rank has {:.3f} times the mean; {:.3f} in the experts' own order",
                               plan.imbalance->balanced, plan.imbalance->plain));
}

std::string memory_rows(const std::optional<RankMemory>& memory) {
  if (!memory) return table_row("weights", "unknown");
  const char* mark = memory->is_estimate ? " (estimate)" : "";
  return table_row("weights", fmt::format("{} a rank{}", format_bytes(memory->weight_bytes), mark)) +
         table_row("cache",
                   fmt::format("{} a token on each rank{}", format_bytes(memory->kv_bytes_per_token), mark));
}

std::string fit_row(const Forecast& plan) {
  if (!plan.fit) return "";
  const auto& [device_bytes, wanted_tokens, fits, other] = *plan.fit;
  const int64_t tokens = plan.memory->cache_tokens;
  if (fits && plan.memory->kv_bytes_per_token == 0) {
    return table_row("fits", fmt::format("yes, in {} a device{}", format_bytes(device_bytes),
                                         plan.memory->would_start ? "" : "; but see the warnings"));
  }
  if (fits) {
    return table_row(
        "fits", fmt::format("yes, in {} a device, with a cache of {} tokens{}", format_bytes(device_bytes),
                            tokens, plan.memory->would_start ? "" : "; but see the warnings"));
  }
  const std::string cause = tokens == 0
                                ? "the weights leave no room for a step and the cache"
                                : fmt::format("the cache would hold {} tokens of {}", tokens, wanted_tokens);
  const std::string way_out = other ? fmt::format("-tp {} -dp {}{} would fit", other->tensor, other->data,
                                                  other->expert_parallel ? " --enable-expert-parallel" : "")
                                    : "no larger layout would";
  return table_row("fits",
                   fmt::format("no: in {} a device, {}; {}", format_bytes(device_bytes), cause, way_out));
}

std::string split_rows(const std::optional<RankMemory>& memory) {
  if (!memory || !memory->split) return "";
  const auto& [experts, is_automatic, weight_bytes, copy_bytes, cache_tokens] = *memory->split;
  const std::string rest = cache_tokens > 0
                               ? fmt::format("{} for copies of the hottest, and a cache of {} tokens",
                                             format_bytes(copy_bytes), cache_tokens)
                               : "which leave no room for a step and the cache";
  return table_row("on the host", (is_automatic ? "with no flag, " : "") + experts.describe()) +
         table_row("on the device", fmt::format("{} of weights, {}", format_bytes(weight_bytes), rest));
}

std::string dispatch_rows(const Forecast& plan) {
  const StepRules& rules = plan.rules;
  if (!rules.is_moe) return "";
  std::string text = table_row("dispatch", rules.describe_dispatch());
  if (!uses_mc2(rules)) return text;
  const StepShape& shape = rules.shape;
  const std::string origin =
      plan.options.parallel.mc2_capacity
          ? "--mc2-capacity"
          : fmt::format("{} x {}, in multiples of {}{}", counted(shape.max_num_seqs, "request"),
                        counted(shape.tokens_per_request, "token"), shape.alignment(),
                        rules.mc2_capacity < shape.full_decode_size() ? ", lowered" : "");
  text += table_row("MC2 capacity",
                    fmt::format("{} a replica, {} a rank ({})", counted(rules.mc2_capacity, "token"),
                                ceil_div(rules.mc2_capacity, shape.tensor_ranks), origin));
  if (!is_ascend(rules.dispatch.platform)) return text;
  const std::optional<int64_t> window = hccl_buffsize_mb(rules.dispatch, rules.model);
  return text + table_row("HCCL_BUFFSIZE", fmt::format("{}; the default is {} MB",
                                                       window ? fmt::format("{} MB or more", *window)
                                                              : "no formula is known here",
                                                       kDefaultHcclBuffsizeMb));
}

std::string graph_rows(const StepRules& rules) {
  std::string text = table_row(
      "graph sizes", rules.graph_sizes.empty() ? "none: every step runs eagerly"
                                               : fmt::format("{} tokens", fmt::join(rules.graph_sizes, " ")));
  if (const DecodePadding padding = decode_padding(rules.graph_sizes, rules.shape);
      padding.max_requests > 0) {
    text += table_row(
        "padding",
        fmt::format("{:.0f}% of the rows in decode steps of 1 to {}, {} at worst{}", 100 * padding.share,
                    counted(padding.max_requests, "request"), counted(padding.max_tokens, "token"),
                    padding.max_requests < rules.shape.max_num_seqs ? "; more run eagerly" : ""));
  }
  if (rules.budget) text += table_row("stream budget", rules.budget->arithmetic());
  return text;
}

std::string step_table(const Forecast& plan) {
  const StepRules& rules = plan.rules;
  std::string text =
      fmt::format("{:>8}{:>8}{}\n", "tokens", "graph", rules.is_moe ? "  dispatcher        why" : "");
  for (const int tokens : plan.tokens) {
    const std::optional<int> size = rules.graph_size_for(tokens);
    const DispatchChoice choice = rules.choose(tokens);
    text += fmt::format("{:>8}{:>8}{}\n", tokens, size ? std::to_string(*size) : "eager",
                        rules.is_moe ? fmt::format("  {:<18}{}", name_of(choice.method), choice.reason) : "");
  }
  return text;
}

}  // namespace

std::string forecast_text(const Forecast& plan) {
  std::string remarks;
  for (const std::string& note : plan.rules.notes) remarks += fmt::format("note: {}\n", note);
  for (const std::string& warning : plan.rules.warnings) remarks += fmt::format("warning: {}\n", warning);
  return deployment_rows(plan) + memory_rows(plan.memory) + fit_row(plan) + split_rows(plan.memory) +
         dispatch_rows(plan) + graph_rows(plan.rules) + "\n" + step_table(plan) +
         (remarks.empty() ? "" : "\n") + remarks;
}

}  // namespace moraine::cli
