#include "models/pooling_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "layers/pooler.h"
#include "models/backbone.h"
#include "platform/remarks.h"

namespace moraine {
namespace {

struct PoolingFamily {
  std::string_view name;
  std::string_view architecture;  // without its task
  std::string_view model_type;
  families::Backbone (*build)(const Scope& root, const Config& config);
  bool is_encoder = false;

  bool has_architecture(const std::string& given) const {
    const auto is = [&](std::string_view task) { return given == fmt::format("{}{}", architecture, task); };
    return is("Model") || is("ForSequenceClassification") ||
           (is_encoder ? is("ForMaskedLM") || is("ForPreTraining") : is("ForCausalLM"));
  }
};

constexpr std::array kPoolingFamilies = {
    PoolingFamily{"BERT", "Bert", "bert", families::bert, true},
    PoolingFamily{"RoBERTa", "Roberta", "roberta", families::roberta, true},
    PoolingFamily{"XLM-RoBERTa", "XLMRoberta", "xlm-roberta", families::roberta, true},
    PoolingFamily{"CamemBERT", "Camembert", "camembert", families::roberta, true},
    PoolingFamily{"Qwen3", "Qwen3", "qwen3", families::qwen3_backbone},
    PoolingFamily{"Qwen2", "Qwen2", "qwen2", families::qwen2_backbone},
    PoolingFamily{"Llama", "Llama", "llama", families::llama_backbone},
};

// Either key may be left out. Families that are built alike may stand in for each other.
const PoolingFamily* find_pooling_family(const Config& config) {
  const auto architectures = config.get("architectures", std::vector<std::string>());
  const auto model_type = config.find<std::string>("model_type");
  const PoolingFamily* by_architecture = nullptr;
  const PoolingFamily* by_type = nullptr;
  for (const PoolingFamily& family : kPoolingFamilies) {
    if (!architectures.empty() && family.has_architecture(architectures[0])) by_architecture = &family;
    if (model_type == family.model_type) by_type = &family;
  }
  if (architectures.empty()) return by_type;
  if (!model_type) return by_architecture;
  return by_type != nullptr && by_architecture != nullptr && by_type->build == by_architecture->build
             ? by_type
             : nullptr;
}

const PoolingFamily& pooling_family_of(const Config& config) {
  if (const PoolingFamily* family = find_pooling_family(config)) return *family;
  const auto architectures = config.get("architectures", std::vector<std::string>());
  throw Error(
      "moraine cannot run the architecture {} (model_type {}) to embed or score; docs/reference/models.md "
      "lists the families that it runs",
      architectures.empty() ? "(none)" : architectures[0], config.get<std::string>("model_type", "(none)"));
}

PoolingMode usual_mode(const PoolingFamily& family, const PoolingConfig& pooling) {
  if (!family.is_encoder) return PoolingMode::last_token;
  return pooling.num_labels > 0 ? PoolingMode::cls : PoolingMode::mean;
}

}  // namespace

bool is_text_encoder(const Config& config) {
  const PoolingFamily* family = find_pooling_family(config);
  return family != nullptr && family->is_encoder;
}

Model build_pooling_model(const Scope& root, const Config& config, PoolingConfig pooling) {
  const PoolingFamily& family = pooling_family_of(config);
  const int num_layers = config.size("num_hidden_layers", std::nullopt, kMaxLayers);
  const families::Backbone backbone = family.build(root, config);
  if (pooling.modes.empty()) pooling.modes = {usual_mode(family, pooling)};

  // The step's output row is the first token of a text that is taken whole, and else its last. Where that row
  // is all that is wanted, the last layer computes little else.
  const bool takes_whole = family.is_encoder || pooling.modes != std::vector{PoolingMode::last_token};
  const bool is_output_row = !takes_whole || pooling.modes == std::vector{PoolingMode::cls};
  Value x = is_output_row ? backbone.hidden : pool(root.graph, backbone.hidden, pooling.modes);
  for (const PoolerModule& module : pooling.modules) x = pooler_module(root, x, module);
  if (pooling.num_labels > 0) {
    x = backbone.classifier(x, pooling.num_labels);
  } else {
    for (const std::string& prefix : backbone.classifier_prefixes) root.weights.skip(prefix);
  }

  if (pooling.dimensions > root.graph.width(x)) {
    throw Error("embeddings are to be cut to {} dimensions, but the model's have {}", *pooling.dimensions,
                root.graph.width(x));
  }
  const auto slides = [](const CacheSpec& cache) { return cache.window.has_value(); };
  if (takes_whole && std::ranges::any_of(root.graph.graph().caches, slides)) {
    config.reject("use_sliding_window", "goes only with pooling the last token");
  }
  return {.family = std::string(family.name),
          .graph = std::move(root.graph).finish({{ports::kPooled, x}}),
          .shape = {.num_layers = num_layers, .hidden_size = config.size("hidden_size")},
          .vocab_size = config.size("vocab_size"),
          .max_positions = backbone.max_positions,
          .pooling = std::move(pooling),
          .num_token_types = backbone.num_token_types,
          .takes_whole_prompts = takes_whole};
}

int pooled_size(const Model& model) {
  if (!model.pooling) return 0;
  return model.generates() ? 1 : model.graph.type(model.output().value).width;
}

std::string describe_pooling(const Model& model) {
  const PoolingConfig& pooling = *model.pooling;
  std::vector<std::string_view> modes;
  modes.reserve(pooling.modes.size());
  for (const PoolingMode mode : pooling.modes) modes.push_back(kPoolingModeNames[static_cast<int>(mode)]);
  std::vector<std::string> steps = {pooling.scores_by_logits()
                                        ? "the last token's logits"
                                        : fmt::format("{} pooling", fmt::join(modes, " and "))};
  for (const PoolerModule& module : pooling.modules) {
    steps.push_back(module.folder.empty() ? "normalize" : module.folder);
  }
  if (pooling.num_labels > 0) steps.emplace_back("its classifier");
  if (pooling.uses_activation && pooling.activation != PoolerActivation::identity) {
    steps.emplace_back(kPoolerActivationNames[static_cast<int>(pooling.activation)]);
  }
  const int size = pooling.dimensions.value_or(pooled_size(model));
  return fmt::format("{}: {}",
                     pooling.task == PoolingTask::embed ? "embeds in " + counted(size, "dimension")
                                                        : "gives " + counted(size, "score"),
                     fmt::join(steps, ", then "));
}

}  // namespace moraine
