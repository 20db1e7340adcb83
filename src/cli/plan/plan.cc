#include <fmt/format.h>

#include <algorithm>

#include "base/json.h"
#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/flags/server_flags.h"
#include "cli/output.h"
#include "cli/plan/plan_cluster.h"
#include "cli/plan/plan_fit.h"
#include "cli/plan/plan_memory.h"
#include "engine/balancing/load_file.h"
#include "engine/options.h"
#include "platform/graph_sizes.h"
#include "platform/mc2_limits.h"

namespace moraine::cli {
namespace {

// The fullest rank's load over the mean, on average over the layers.
struct Imbalance {
  double plain = 0;
  double balanced = 0;
  Json placements = Json::object();  // by layer and rank
};

struct Forecast {
  std::string model;
  EngineOptions options;
  StepRules rules;
  std::optional<RankMemory> memory;
  std::optional<LayoutFit> fit;
  std::vector<int> tokens;  // the steps to show
  std::optional<Imbalance> imbalance;
};

Imbalance imbalance_of(const ExpertLoads& loads, const ParallelOptions& options) {
  const int num_ranks = options.layout.num_ranks();
  const auto num_layers = static_cast<double>(loads.size());
  Imbalance mean;
  for (const auto& [layer, load] : loads) {
    const int count = static_cast<int>(load.size());
    const int num_redundant = std::min(options.eplb.num_redundant_experts, count * (num_ranks - 1));
    mean.plain += imbalance(plain_placement(count, 0, num_ranks), load) / num_layers;
    const ExpertPlacement placement = balanced_placement(load, num_redundant, num_ranks);
    mean.balanced += imbalance(placement, load) / num_layers;
    mean.placements[std::to_string(layer)] = placement;
  }
  return mean;
}

// Both ends, and both sides of the capacity.
std::vector<int> telling_token_counts(const StepRules& rules) {
  const int most = rules.shape.max_num_batched_tokens;
  std::vector<int> tokens = {1, std::min(rules.mc2_capacity, most), std::min(rules.mc2_capacity + 1, most),
                             most};
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
  return tokens;
}

bool uses_mc2(const StepRules& rules) { return is_mc2(rules.choose(0).method); }

int count_nodes(const Forecast& plan) {
  return ceil_div(plan.options.parallel.world_size(), plan.rules.ranks_per_node.value_or(kMaxRanks));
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
          {"nodes", count_nodes(plan)},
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
                           counted(count_nodes(plan), "node")));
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

std::string forecast_text(const Forecast& plan) {
  std::string remarks;
  for (const std::string& note : plan.rules.notes) remarks += fmt::format("note: {}\n", note);
  for (const std::string& warning : plan.rules.warnings) remarks += fmt::format("warning: {}\n", warning);
  return deployment_rows(plan) + memory_rows(plan.memory) + fit_row(plan) + split_rows(plan.memory) +
         dispatch_rows(plan) + graph_rows(plan.rules) + "\n" + step_table(plan) +
         (remarks.empty() ? "" : "\n") + remarks;
}

// Without --device, a platform's plan is that of the device which runs on it.
void choose_device(EngineOptions& options) {
  const Platform platform = parse_platform(options.parallel.platform);
  if (is_ascend(platform) && platform != Platform::a5) options.device.name = "ascend";
  if (platform == Platform::cuda && options.device.host_experts.num_layers) options.device.name = "cuda";
}

}  // namespace

void plan(CommandLine& line) {
  bool as_json = false;
  std::vector<int> tokens;
  line.add("--json", "Print JSON", as_json);
  line.value("--tokens", "N,N", "Steps to show, in tokens of the busiest replica (around the capacity)",
             [&tokens](const std::string& list) { tokens = parse_integers(list, 0); });

  std::optional<int64_t> device_bytes;
  line.value(
      "--device-memory-bytes", "BYTES", "Memory of each device, such as 32G (the platform's usual)",
      [&device_bytes](const std::string& text) { device_bytes = parse_integer(text, 1, int64_t{1} << 50); });

  ClusterPlan cluster(line);

  // This check comes before those of the engine's flags, which depend on the device.
  EngineOptions* given_options = nullptr;
  line.check([&] {
    if (line.given({"--device"}).empty()) choose_device(*given_options);
  });

  // Whatever `serve` takes, so that a command line can be planned as it stands.
  ServerOptions unused;
  add_server_flags(line, unused);
  line.toggle("--profile", "", [] {});
  ServingFlags serving(line);
  given_options = &serving.engine().options;
  line.alias("-q", "--quantization");
  line.without_effect({"Engine", "Images", "Requests", "Server", "--load-format", "--rank-timeout",
                       "--tokenizer", "--tokenizer-revision"},
                      {"--device", "--gpu-memory-utilization", "--language-model-only"});
  line.parse();

  const EngineOptions& options = *given_options;
  if (!device_bytes) device_bytes = device_memory_bytes(parse_platform(options.parallel.platform));
  const Checkpoint checkpoint = serving.model().open_without_weights(/*with_tokenizer=*/false);
  Forecast forecast{checkpoint.name, options, step_rules(model_shape(checkpoint), options)};
  forecast.memory = rank_memory(checkpoint, options, usable_part(device_bytes, options), forecast.rules);
  if (forecast.memory && device_bytes) {
    forecast.fit = judge_layout(checkpoint, options, *forecast.memory, *device_bytes);
  }
  forecast.tokens = tokens.empty() ? telling_token_counts(forecast.rules) : tokens;
  if (const std::string& file = options.parallel.eplb.load_file; !file.empty()) {
    forecast.imbalance = imbalance_of(read_expert_loads(file, forecast.rules.model), options.parallel);
  }
  cluster.estimate(checkpoint, options, device_bytes);
  if (!as_json) return print(forecast_text(forecast) + cluster.text());
  Json json = forecast_json(forecast);
  json["layouts"] = cluster.json();
  print(to_text(json, 2) + "\n");
}

}  // namespace moraine::cli
