#include <fmt/format.h>

#include <algorithm>

#include "base/json.h"
#include "checkpoint/schemes/quantization.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/output.h"
#include "cli/plan_memory.h"
#include "cli/server_flags.h"
#include "engine/options.h"
#include "platform/graph_sizes.h"
#include "platform/mc2_limits.h"

namespace moraine::cli {
namespace {

struct Forecast {
  std::string model;
  EngineOptions options;
  StepRules rules;
  std::optional<RankMemory> memory;
  std::vector<int> tokens;  // the steps to show
};

// Both ends, and both sides of the capacity.
std::vector<int> telling_token_counts(const StepRules& rules) {
  const int most = rules.shape.max_num_batched_tokens;
  std::vector<int> tokens = {1, std::min(rules.mc2_capacity, most), std::min(rules.mc2_capacity + 1, most),
                             most};
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
  return tokens;
}

bool uses_mc2(const StepRules& rules) { return is_mc2(rules.choose(0).method); }

int count_nodes(const StepRules& rules) {
  return ceil_div(rules.dispatch.layout.num_ranks(), rules.ranks_per_node.value_or(kMaxRanks));
}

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

Json forecast_json(const Forecast& plan) {
  const StepRules& rules = plan.rules;
  const Layout& layout = rules.dispatch.layout;
  const DecodePadding padding = decode_padding(rules.graph_sizes, rules.shape);
  return {{"model", plan.model},
          {"platform", name_of(rules.dispatch.platform)},
          {"moe", rules.is_moe},
          {"tp_size", layout.tensor},
          {"dp_size", layout.data},
          {"ep_size", layout.num_expert_ranks()},
          {"nodes", count_nodes(rules)},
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
          {"notes", rules.notes},
          {"warnings", rules.warnings}};
}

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
                                        rules.budget ? ", by its published rules; nothing is measured" : ""));
  text += table_row("ranks", fmt::format("{} = tp {} x dp {}, on {}", layout.num_ranks(), layout.tensor,
                                         layout.data, counted(count_nodes(rules), "node")));
  if (!rules.is_moe) return text;
  return text + table_row("experts", layout.expert_parallel
                                         ? fmt::format("whole, up to {} on each rank",
                                                       ceil_div(model.num_experts, layout.num_ranks()))
                                         : "all in every replica, sliced over its tensor ranks");
}

std::string memory_rows(const std::optional<RankMemory>& memory) {
  if (!memory) return table_row("weights", "unknown");
  const char* mark = memory->is_estimate ? " (estimate)" : "";
  return table_row("weights", fmt::format("{} a rank{}", format_bytes(memory->weight_bytes), mark)) +
         table_row("cache",
                   fmt::format("{} a token on each rank{}", format_bytes(memory->kv_bytes_per_token), mark));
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

std::string forecast_text(const Forecast& plan) {
  std::string remarks;
  for (const std::string& note : plan.rules.notes) remarks += fmt::format("note: {}\n", note);
  for (const std::string& warning : plan.rules.warnings) remarks += fmt::format("warning: {}\n", warning);
  return deployment_rows(plan) + memory_rows(plan.memory) + dispatch_rows(plan) + graph_rows(plan.rules) +
         "\n" + step_table(plan) + (remarks.empty() ? "" : "\n") + remarks;
}

void warn_of_fp8(const Config& config, StepRules& rules) {
  const Platform platform = rules.dispatch.platform;
  const auto quantization = schemes::find_quantization_config(config);
  if (!quantization || quantization->get<std::string>("quant_method", "") != "fp8") return;
  if (platform != Platform::a2 && platform != Platform::a3) return;
  rules.warnings.push_back(
      fmt::format("vllm-ascend refuses FP8 checkpoints on {}; use a W8A8 one", name_of(platform)));
}

}  // namespace

void plan(CommandLine& line) {
  bool as_json = false;
  std::vector<int> tokens;
  line.add("--json", "Print JSON", as_json);
  line.value("--tokens", "N,N", "Steps to show, in tokens of the busiest replica (around the capacity)",
             [&tokens](const std::string& list) { tokens = parse_integers(list, 0); });

  // Whatever `serve` takes, so that a command line can be planned as it stands.
  ServingFlags serving(line);
  line.alias("-q", "--quantization");
  ServerOptions unused;
  add_server_flags(line, unused);
  line.toggle("--profile", "", [] {});
  line.without_effect({"Engine", "Images", "Requests", "Server", "--load-format", "--rank-timeout"},
                      {"--device", "--language-model-only"});
  line.parse();

  const EngineFlags& flags = serving.engine();
  const Checkpoint checkpoint = serving.model().open_without_weights(/*with_tokenizer=*/false);
  Forecast forecast{checkpoint.name, flags.options, step_rules(model_shape(checkpoint), flags.options)};
  forecast.memory = rank_memory(checkpoint, flags.options, forecast.rules);
  warn_of_fp8(checkpoint.config, forecast.rules);
  forecast.tokens = tokens.empty() ? telling_token_counts(forecast.rules) : tokens;
  print(as_json ? to_text(forecast_json(forecast), 2) + "\n" : forecast_text(forecast));
}

}  // namespace moraine::cli
