#include "models/model.h"

#include <array>
#include <map>

#include "base/error.h"
#include "layers/draft_head.h"
#include "models/families.h"

namespace moraine {
namespace {

struct Family {
  std::string_view name;
  std::string_view architecture;
  std::string_view model_type;
  families::Outputs (*build)(const Scope& root, const Config& config);
};

constexpr std::array kFamilies = {
    Family{"Qwen3", "Qwen3ForCausalLM", "qwen3", families::qwen3},
    Family{"Qwen3-MoE", "Qwen3MoeForCausalLM", "qwen3_moe", families::qwen3_moe},
    Family{"Qwen2", "Qwen2ForCausalLM", "qwen2", families::qwen2},
    Family{"Llama", "LlamaForCausalLM", "llama", families::llama},
    Family{"Mixtral", "MixtralForCausalLM", "mixtral", families::mixtral},
    Family{"Granite-MoE", "GraniteMoeForCausalLM", "granitemoe", families::granite_moe},
    Family{"DeepSeek-V3", "DeepseekV3ForCausalLM", "deepseek_v3", families::deepseek_v3},
    Family{"Kimi-K2", "DeepseekV3ForCausalLM", "kimi_k2", families::deepseek_v3},
    Family{"DeepSeek-V2", "DeepseekV2ForCausalLM", "deepseek_v2", families::deepseek_v2},
    Family{"GLM-4.5", "Glm4MoeForCausalLM", "glm4_moe", families::glm4_moe},
};

constexpr int kMaxLayers = 1024;

// Either key may be left out, but neither may name something else.
const Family& family_of(const Config& config) {
  const auto architectures = config.get("architectures", std::vector<std::string>());
  const auto model_type = config.find<std::string>("model_type");
  if (architectures.empty() && !model_type) {
    config.reject("architectures", "is missing, and so is \"model_type\"");
  }
  if (config.has("index_topk")) {
    config.reject("index_topk",
                  "asks for the sparse attention of DeepSeek-V3.2 (DeepseekV32ForCausalLM), which "
                  "moraine cannot run; it runs DeepSeek-V3, V3.1 and R1");
  }
  std::string known;
  for (const Family& family : kFamilies) {
    if ((architectures.empty() || architectures[0] == family.architecture) &&
        (!model_type || model_type == family.model_type)) {
      return family;
    }
    if (known.ends_with(family.architecture)) continue;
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

Graph build_draft(const Family& family, const families::Outputs& target, const Scope& root) {
  if (!target.draft) {
    throw Error("{} models have no MTP head; choose the method \"ngram\", or leave out --speculative-config",
                family.name);
  }
  GraphBuilder graph;
  const families::Outputs outputs = target.draft({graph, root.weights, root.recipe, root.shard});
  return std::move(graph).finish({outputs.logits, *outputs.hidden});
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
  const Scope root{.graph = graph, .weights = weights, .recipe = counting, .shard = options.shard};
  const families::Outputs outputs = family.build(root, config);

  Model model{.family = std::string(family.name),
              .vocab_size = config.size("vocab_size"),
              .max_positions = max_positions(config),
              .draft_tensor_prefixes = draft_tensor_prefixes(config, weights)};
  for (const auto& [name, size] : stored_sizes) model.num_parameters += size;
  if (options.with_draft) {
    model.draft = build_draft(family, outputs, root);
    model.graph = std::move(graph).finish({outputs.logits, *outputs.hidden});
    model.graph.kept_whole = outputs.hidden;
  } else {
    model.graph = std::move(graph).finish({outputs.logits});
  }
  // A head changes no answer, so it may go unused. Of several, the first does for every draft.
  for (const std::string& prefix :
       std::span(model.draft_tensor_prefixes).subspan(options.with_draft ? 1 : 0)) {
    weights.skip(prefix);
  }
  model.problems = weights.problems();
  return model;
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
