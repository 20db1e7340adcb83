#include "models/model.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/error.h"
#include "layers/draft_head.h"
#include "models/families.h"
#include "models/pooling_model.h"

namespace moraine {
namespace {

struct Family {
  std::string_view name;
  std::string_view architecture;  // without "ForCausalLM" or "ForConditionalGeneration"
  std::string_view model_type;    // without "_text"
  families::Outputs (*build)(const Scope& root, const Config& config);
  bool is_multimodal = false;  // its config may keep the language model's under "text_config"

  // People cut the language model out of a checkpoint, and rename one key or both or neither.
  bool has_architecture(const std::string& given) const {
    const auto is = [&](std::string_view task) { return given == fmt::format("{}{}", architecture, task); };
    return is("ForCausalLM") || (is_multimodal && is("ForConditionalGeneration"));
  }
  bool has_model_type(const std::string& given) const {
    return given == model_type || (is_multimodal && given == fmt::format("{}_text", model_type));
  }
};

constexpr std::array kFamilies = {
    Family{"Qwen3", "Qwen3", "qwen3", families::qwen3},
    Family{"Qwen3-MoE", "Qwen3Moe", "qwen3_moe", families::qwen3_moe},
    Family{"Qwen2", "Qwen2", "qwen2", families::qwen2},
    Family{"Llama", "Llama", "llama", families::llama},
    Family{"Mixtral", "Mixtral", "mixtral", families::mixtral},
    Family{"Granite-MoE", "GraniteMoe", "granitemoe", families::granite_moe},
    Family{"DeepSeek-V3", "DeepseekV3", "deepseek_v3", families::deepseek_v3},
    Family{"Kimi-K2", "DeepseekV3", "kimi_k2", families::deepseek_v3},
    Family{"DeepSeek-V2", "DeepseekV2", "deepseek_v2", families::deepseek_v2},
    Family{"GLM-4.5", "Glm4Moe", "glm4_moe", families::glm4_moe},
    Family{"Qwen3-VL", "Qwen3VL", "qwen3_vl", families::qwen3_vl, true},
    Family{"Qwen3-VL-MoE", "Qwen3VLMoe", "qwen3_vl_moe", families::qwen3_vl_moe, true},
    Family{"Qwen3.5", "Qwen3_5", "qwen3_5", families::qwen3_5, true},
    Family{"Qwen3.5-MoE", "Qwen3_5Moe", "qwen3_5_moe", families::qwen3_5_moe, true},
    Family{"Qwen3-Next", "Qwen3Next", "qwen3_next", families::qwen3_next},
    Family{"Qwen4", "Qwen4", "qwen4", families::qwen4, true},
    Family{"Qwen4-MoE", "Qwen4Moe", "qwen4_moe", families::qwen4_moe, true},
    Family{"Qwen4-Exp", "Qwen4Exp", "qwen4_exp", families::qwen4_moe, true},
    Family{"gpt-oss", "GptOss", "gpt_oss", families::gpt_oss},
    Family{"Gemma 4", "Gemma4", "gemma4", families::gemma4, true},
    Family{"Gemma 4", "Gemma4Unified", "gemma4_unified", families::gemma4_unified, true},
    Family{"MiniMax-M2", "MiniMaxM2", "minimax_m2", families::minimax_m2},
    Family{"DeepSeek-V3.2", "DeepseekV32", "deepseek_v32", families::deepseek_v32},
    Family{"DeepSeek-V3.2", "DeepseekV32", "deepseek_v3", families::deepseek_v32},
    Family{"DeepSeek-V3.2", "DeepseekV3", "deepseek_v32", families::deepseek_v32},
    Family{"GLM-5", "GlmMoeDsa", "glm_moe_dsa", families::glm_moe_dsa},
    Family{"DeepSeek-V4", "DeepseekV4", "deepseek_v4", families::deepseek_v4},
    Family{"GLM-5.3-Flash", "Glm5Next", "glm5_next", families::glm5_next, true},
    Family{"Kimi-K2.5", "KimiK25", "kimi_k25", families::kimi_k25, true},
    Family{"Kimi-K2.5", "Kimi_K25", "kimi_k25", families::kimi_k25, true},
};

// Either key may be left out, but neither may name something else. For vLLM, a decoder that scores by its
// logits is called a classifier.
const Family& family_of(const Config& config, bool scores) {
  const auto architectures = config.get("architectures", std::vector<std::string>());
  const auto model_type = config.find<std::string>("model_type");
  if (architectures.empty() && !model_type) {
    config.reject("architectures", "is missing, and so is \"model_type\"");
  }
  const auto fits_architecture = [&](const Family& family) {
    return architectures.empty() || family.has_architecture(architectures[0]) ||
           (scores && architectures[0] == fmt::format("{}ForSequenceClassification", family.architecture));
  };
  const auto fits_model_type = [&](const Family& family) {
    return !model_type || family.has_model_type(*model_type);
  };
  for (const Family& family : kFamilies) {
    if (fits_architecture(family) && fits_model_type(family)) return family;
  }
  if (const auto* named = std::ranges::find_if(kFamilies, fits_architecture);
      !architectures.empty() && named != kFamilies.end()) {
    config.reject("model_type", fmt::format(R"(is "{}", but that of the architecture {} is "{}")",
                                            *model_type, architectures[0], named->model_type));
  }
  throw Error(
      "moraine cannot run the architecture {} (model_type {}); docs/reference/models.md lists the families "
      "that it runs",
      architectures.empty() ? "(none)" : architectures[0], model_type.value_or("(none)"));
}

void check_common_settings(const Family& family, const Config& config) {
  const bool has_own_key = family.name == "Gemma 4";
  if (const auto activation = config.get<std::string>("hidden_act", "silu");
      activation != "silu" && activation != "swish" && !has_own_key) {
    config.reject("hidden_act", fmt::format("is \"{}\", but only silu is supported", activation));
  }
  if (const int layers = config.size("num_hidden_layers"); layers > kMaxLayers) {
    config.reject("num_hidden_layers", fmt::format("is {}; the limit is {}", layers, kMaxLayers));
  }
}

VisionEncoder build_encoder(const families::Outputs& target, const Scope& root) {
  GraphBuilder graph;
  const auto [image_embeds, merge_size] = target.encoder({graph, root.weights, root.recipe, root.shard});
  return {std::move(graph).finish({{ports::kImageEmbeds, image_embeds}}), merge_size};
}

Graph build_draft(const Family& family, const families::Outputs& target, const Scope& root) {
  if (!target.draft) {
    throw Error(
        "{} models have no MTP head that moraine runs; choose the method \"ngram\", or leave out "
        "--speculative-config",
        family.name);
  }
  GraphBuilder graph;
  const families::Outputs outputs =
      target.draft({graph, root.weights, root.recipe, {root.shard.layout, root.shard.rank}});
  return std::move(graph).finish({{ports::kLogits, outputs.logits}, {ports::kHiddenStates, *outputs.hidden}});
}

// One expert alone is an MLP. Each draft layer has a prefix, and so has their rotation.
ModelShape shape_of(const Model& model, const Config& text) {
  ModelShape shape{.num_layers = text.size("num_hidden_layers"),
                   .num_mtp_layers = std::max(static_cast<int>(model.draft_tensor_prefixes.size()) - 1, 0),
                   .hidden_size = text.size("hidden_size")};
  for (const Node& node : model.graph.nodes) {
    const ValueType& type = model.graph.type(node.outputs[0]);
    if (type.kind != ValueType::Kind::routes || type.width < 2) continue;
    shape.num_experts = type.width;
    shape.top_k = type.copies;
  }
  return shape;
}

// Notes the size of each matrix that goes through a recipe.
class ParameterCount {
 public:
  Recipe around(const Recipe& recipe) {
    return [this, &recipe](std::vector<Matrix> parts, MatrixRole role) {
      for (const Matrix& part : parts) sizes_[part.name] = int64_t{part.outputs} * part.inputs;
      return recipe(std::move(parts), role);
    };
  }

  int64_t total() const {
    int64_t sum = 0;
    for (const auto& [name, size] : sizes_) sum += size;
    return sum;
  }

 private:
  std::map<std::string, int64_t> sizes_;  // by name, since a tied matrix may run in two forms
};

Model build_generating_model(const Scope& root, const Config& config, const BuildOptions& options,
                             const ParameterCount& parameters) {
  const Family& family = family_of(config, options.pooling.has_value());
  const Config text = family.is_multimodal ? config.get("text_config", config) : config;
  check_common_settings(family, text);
  refuse_outer_rope(config, text);
  const families::Outputs outputs = family.build(root, config);

  Model model{.family = std::string(family.name),
              .vocab_size = text.size("vocab_size"),
              .max_positions = outputs.max_positions ? *outputs.max_positions : max_positions(text),
              .draft_tensor_prefixes = outputs.draft_tensor_prefixes.empty()
                                           ? draft_tensor_prefixes(root / "model", text)
                                           : outputs.draft_tensor_prefixes,
              .pooling = options.pooling};
  if (outputs.encoder && options.with_encoder) {
    model.encoder = build_encoder(outputs, root);
  } else if (!outputs.encoder_tensor_prefix.empty()) {
    root.weights.skip(outputs.encoder_tensor_prefix);
  }
  model.num_parameters = parameters.total();

  std::vector<Result> results = {{ports::kLogits, outputs.logits}};
  if (options.with_draft) {
    model.draft = build_draft(family, outputs, root);
    results.push_back({ports::kHiddenStates, *outputs.hidden, /*is_for_every_token=*/true});
  }
  model.graph = std::move(root.graph).finish(std::move(results));
  model.shape = shape_of(model, text);

  // A head changes no answer, so it may go unused. Of several, the first does for every draft.
  for (const std::string& prefix :
       std::span(model.draft_tensor_prefixes).subspan(options.with_draft ? 1 : 0)) {
    root.weights.skip(prefix);
  }
  return model;
}

}  // namespace

Model build_model(const Config& config, Weights& weights, const Recipe& recipe, const BuildOptions& options) {
  ParameterCount parameters;
  const Recipe counting = parameters.around(recipe);
  GraphBuilder graph;
  const Scope root{.graph = graph, .weights = weights, .recipe = counting, .shard = options.shard};

  Model model;
  if (options.pooling && !options.pooling->scores_by_logits()) {
    model = build_pooling_model(root, config, *options.pooling);
    model.num_parameters = parameters.total();
  } else if (is_text_encoder(config)) {
    throw Error("this model is an encoder: it embeds or scores texts, and generates none");
  } else {
    model = build_generating_model(root, config, options, parameters);
  }
  model.for_each_graph([&](Graph& part) { lower(part, options.lowering); });
  model.problems = weights.problems();
  return model;
}

int Model::usual_length() const {
  return pooling && pooling->max_length ? std::min(*pooling->max_length, max_positions) : max_positions;
}

std::set<Retention> Model::retentions() const {
  if (stage) return stage->retentions;
  std::set<Retention> all;
  for (const Graph* part : graphs()) {
    for (const Retention retention : retentions_of(*part)) all.insert(retention);
  }
  return all;
}

bool Model::is_fp32() const {
  const auto has_fp32 = [](const Matrix& matrix) { return matrix.format.element == Element::f32; };
  return stage ? stage->is_fp32 : std::ranges::all_of(graph.matrices, has_fp32);
}

std::vector<const Graph*> Model::graphs() const {
  std::vector<const Graph*> all = {&graph};
  if (draft) all.push_back(&*draft);
  if (encoder) all.push_back(&encoder->graph);
  return all;
}

void Model::for_each_graph(const std::function<void(Graph&)>& pass) {
  pass(graph);
  if (draft) pass(*draft);
  if (encoder) pass(encoder->graph);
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
