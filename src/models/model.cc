#include "models/model.h"

#include <array>
#include <map>

#include "base/error.h"
#include "models/families.h"

namespace moraine {
namespace {

struct Family {
  std::string_view name;
  std::string_view architecture;
  std::string_view model_type;
  Value (*build)(const Scope& root, const Config& config);
};

constexpr std::array kFamilies = {
    Family{"Qwen3", "Qwen3ForCausalLM", "qwen3", families::qwen3},
    Family{"Qwen3-MoE", "Qwen3MoeForCausalLM", "qwen3_moe", families::qwen3_moe},
    Family{"Qwen2", "Qwen2ForCausalLM", "qwen2", families::qwen2},
    Family{"Llama", "LlamaForCausalLM", "llama", families::llama},
    Family{"Mixtral", "MixtralForCausalLM", "mixtral", families::mixtral},
    Family{"Granite-MoE", "GraniteMoeForCausalLM", "granitemoe", families::granite_moe},
};

constexpr int kMaxLayers = 1024;

// Either key may be left out, but neither may name something else.
const Family& family_of(const Config& config) {
  const auto architectures = config.get("architectures", std::vector<std::string>());
  const auto model_type = config.find<std::string>("model_type");
  if (architectures.empty() && !model_type) {
    config.reject("architectures", "is missing, and so is \"model_type\"");
  }
  std::string known;
  for (const Family& family : kFamilies) {
    if ((architectures.empty() || architectures[0] == family.architecture) &&
        (!model_type || model_type == family.model_type)) {
      return family;
    }
    known += fmt::format("{}{}", known.empty() ? "" : ", ", family.architecture);
  }
  throw Error(
      "config.json describes the architecture {} with model_type {}, which moraine cannot run; it runs {}",
      architectures.empty() ? "(none)" : architectures[0], model_type.value_or("(none)"), known);
}

void check_common_settings(const Config& config) {
  if (const auto activation = config.get<std::string>("hidden_act", "silu");
      activation != "silu" && activation != "swish") {
    config.reject("hidden_act", fmt::format("is \"{}\", but only silu is supported", activation));
  }
  if (const int layers = config.size("num_hidden_layers"); layers > kMaxLayers) {
    config.reject("num_hidden_layers", fmt::format("is {}; the limit is {}", layers, kMaxLayers));
  }
}

// The head that drafts further tokens is stored as layers after the last, and changes no answer.
void skip_prediction_layers(const Config& config, Weights& weights) {
  const int count = std::min(config.get("num_nextn_predict_layers", 0), kMaxLayers);
  if (count > 0) weights.skip("rot.weight");  // ModelSlim's rotation of that head's input
  for (int i = 0; i < count; ++i) {
    weights.skip(fmt::format("model.layers.{}.", config.size("num_hidden_layers") + i));
  }
}

}  // namespace

Model build_model(const Config& config, Weights& weights, const Recipe& recipe, const ModelOptions& options) {
  const Family& family = family_of(config);
  check_common_settings(config);
  std::map<std::string, int64_t> stored_sizes;  // by name, since a tied matrix may run in two forms
  const Recipe counting = [&](std::vector<Matrix> parts, MatrixRole role) {
    for (const Matrix& part : parts) stored_sizes[part.name] = int64_t{part.outputs} * part.inputs;
    return recipe(std::move(parts), role);
  };
  GraphBuilder graph;
  const Value logits =
      family.build({.graph = graph, .weights = weights, .recipe = counting, .shard = options.shard}, config);
  skip_prediction_layers(config, weights);

  int64_t num_parameters = 0;
  for (const auto& [name, size] : stored_sizes) num_parameters += size;
  return {.family = std::string(family.name),
          .graph = std::move(graph).finish({logits}),
          .vocab_size = config.size("vocab_size"),
          .max_positions = max_positions(config),
          .num_parameters = num_parameters,
          .problems = weights.problems()};
}

void Model::require_no_problems(const std::string& name) const {
  constexpr size_t kMaxListed = 50;
  if (problems.empty()) return;
  if (problems.size() == 1) throw Error("cannot load {}: {}", name, problems[0]);
  std::string list;
  for (size_t i = 0; i < std::min(problems.size(), kMaxListed); ++i) list += "\n  " + problems[i];
  if (problems.size() > kMaxListed) list += "\n  ... `moraine inspect` lists them all";
  throw Error("cannot load {}, for {} reasons:{}", name, problems.size(), list);
}

}  // namespace moraine
