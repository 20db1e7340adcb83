#include "checkpoint/lora/adapter_config.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/json.h"

namespace moraine::lora {
namespace {

constexpr int kPeftsDefault = 8;  // of both r and lora_alpha

// They are read here, or shape only the training, or say what the tensors show too.
constexpr auto kKnownKeys = std::to_array<std::string_view>({"alpha_pattern",
                                                             "astra_config",
                                                             "auto_mapping",
                                                             "base_model_name_or_path",
                                                             "bias",
                                                             "corda_config",
                                                             "ensure_weight_tying",
                                                             "eva_config",
                                                             "exclude_modules",
                                                             "fan_in_fan_out",
                                                             "inference_mode",
                                                             "init_lora_weights",
                                                             "layers_pattern",
                                                             "layers_to_transform",
                                                             "loftq_config",
                                                             "lora_alpha",
                                                             "lora_dropout",
                                                             "lora_ga_config",
                                                             "megatron_config",
                                                             "megatron_core",
                                                             "peft_type",
                                                             "peft_version",
                                                             "qalora_group_size",
                                                             "r",
                                                             "rank_pattern",
                                                             "revision",
                                                             "runtime_config",
                                                             "target_modules",
                                                             "target_modules_to_tie",
                                                             "target_parameters",
                                                             "task_type",
                                                             "use_rslora",
                                                             "velora_config"});

// The others change the base's weights too.
constexpr auto kPlainStarts =
    std::to_array<std::string_view>({"gaussian", "eva", "orthogonal", "nora", "mica"});

void require_plain_lora(const Config& config) {
  constexpr std::string_view kWayOut = "merge the adapter into its base with peft, and serve that";
  config.require("peft_type", "LORA");
  for (const auto& [key, value] : config.json().items()) {
    if (value.empty() || value == false || key.starts_with("unsloth")) continue;
    if (std::ranges::count(kKnownKeys, key) > 0) continue;
    config.reject(key, fmt::format("is not supported; {}", kWayOut));
  }
  const Json start = config.json().value("init_lora_weights", Json());
  if (start.is_string() && std::ranges::count(kPlainStarts, start.get<std::string>()) == 0) {
    config.reject("init_lora_weights",
                  fmt::format("is {}, which changes the base's weights; save the adapter with "
                              "path_initial_model_for_weight_conversion, or {}",
                              to_text(start), kWayOut));
  }
}

template <typename Read>
auto read_exceptions(const Config& config, const char* key, const Read& read) {
  std::vector<std::pair<schemes::LayerPattern, double>> exceptions;
  const std::optional<Config> patterns = config.find<Config>(key);
  if (!patterns) return exceptions;
  if (patterns->json().size() > schemes::LayerPattern::kMaxCount) {
    config.reject(key, fmt::format("may hold at most {} patterns", schemes::LayerPattern::kMaxCount));
  }
  for (const std::string& pattern : patterns->keys()) {
    exceptions.emplace_back(schemes::LayerPattern(config, key, fmt::format(R"((.*\.)?({})$)", pattern)),
                            read(*patterns, pattern));
  }
  return exceptions;
}

}  // namespace

AdapterConfig::AdapterConfig(const Config& config)
    : is_rank_stabilized_(config.get("use_rslora", false)),
      parameters_(config.get<std::vector<std::string>>("target_parameters", {})) {
  require_plain_lora(config);
  const auto rank = [](const Config& in, const std::string& key) { return in.size(key, kPeftsDefault); };
  const auto alpha = [](const Config& in, const std::string& key) {
    return in.get<double>(key, kPeftsDefault);
  };
  ranks_ = {static_cast<double>(rank(config, "r")), read_exceptions(config, "rank_pattern", rank)};
  alphas_ = {alpha(config, "lora_alpha"), read_exceptions(config, "alpha_pattern", alpha)};
}

std::string AdapterConfig::target_for(const std::string& module) const {
  const std::string weight = module + ".weight";
  const auto names_it = [&](const std::string& end) { return ("." + weight).ends_with("." + end); };
  return std::ranges::any_of(parameters_, names_it) ? weight : module;
}

float AdapterConfig::scale_of(const std::string& target) const {
  const double rank = ranks_.of(target);
  return static_cast<float>(alphas_.of(target) / (is_rank_stabilized_ ? std::sqrt(rank) : rank));
}

double AdapterConfig::Setting::of(const std::string& target) const {
  const auto found = std::ranges::find_if(
      exceptions, [&](const auto& exception) { return exception.first.matches(target); });
  return found != exceptions.end() ? found->second : usual;
}

}  // namespace moraine::lora
