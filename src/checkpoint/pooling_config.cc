#include "checkpoint/pooling_config.h"

#include <algorithm>

#include "base/error.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/sentence_transformers.h"

namespace moraine {
namespace {

bool architecture_ends_with(const Config& config, std::string_view ending) {
  const auto architectures = config.get("architectures", std::vector<std::string>());
  return !architectures.empty() && architectures[0].ends_with(ending);
}

// vLLM's way to make a classifier of a decoder's head. One that has been converted has its own weights.
std::optional<PoolingConfig> classifier_from_tokens(const Config& config) {
  constexpr const char* kKey = "classifier_from_token";
  const bool is_converted =
      has_classifier(config) && !config.get("is_original_qwen3_reranker", false) && !config.has("method");
  if (!config.has(kKey) || is_converted) return std::nullopt;
  const auto texts = config.get<std::vector<std::string>>(kKey);
  const auto method = config.get<std::string>("method", "from_2_way_softmax");
  if (method != "from_2_way_softmax" && method != "no_post_processing") {
    config.reject("method",
                  fmt::format(R"(is "{}", but must be from_2_way_softmax or no_post_processing)", method));
  }
  if (const size_t count = method == "no_post_processing" ? 1 : 2; texts.size() != count) {
    config.reject(
        kKey, fmt::format("must have {} for the method {}", count == 1 ? "one token" : "two tokens", method));
  }
  return PoolingConfig{
      .task = PoolingTask::score, .activation = PoolerActivation::sigmoid, .label_token_texts = texts};
}

// Of a checkpoint that has no modules.json, or is given another task than that has.
std::optional<PoolingConfig> usual_pooling(const Checkpoint& checkpoint, const PoolingOptions& options) {
  const Config& config = checkpoint.config;
  const bool is_bare =
      architecture_ends_with(config, "Model") && !architecture_ends_with(config, "LMHeadModel");
  if (!options.pools && !options.task && !is_bare && !has_classifier(config)) return std::nullopt;

  PoolingConfig pooling{
      .task = options.task.value_or(has_classifier(config) ? PoolingTask::score : PoolingTask::embed),
      .activation = PoolerActivation::normalize,
      .max_length = tokenizer_max_length(checkpoint)};
  if (pooling.task == PoolingTask::embed) return pooling;
  if (architecture_ends_with(config, "ForCausalLM")) {
    pooling.label_token_texts = {"no", "yes"};
  } else {
    pooling.num_labels = count_labels(config);
  }
  pooling.activation = score_activation(config, pooling.num_labels);
  return pooling;
}

void apply_options(PoolingConfig& pooling, const PoolingOptions& options) {
  if (options.mode && pooling.scores_by_logits() && options.mode != PoolingMode::last_token) {
    throw Error("--pooler-config: this model scores by the logits of the last token; leave out pooling_type");
  }
  if (options.mode) pooling.modes = {*options.mode};
  if (options.uses_activation) pooling.uses_activation = *options.uses_activation;
  if (options.dimensions && pooling.task == PoolingTask::score) {
    throw Error("--pooler-config: this model gives scores, which have no dimensions; leave those out");
  }
  if (options.dimensions) pooling.dimensions = options.dimensions;
}

}  // namespace

bool has_classifier(const Config& config) {
  return architecture_ends_with(config, "ForSequenceClassification");
}

int count_labels(const Config& config) {
  const auto names = config.find<Config>("id2label");
  return config.size("num_labels", names ? static_cast<int>(names->keys().size()) : 2);
}

std::optional<PoolingConfig> read_pooling_config(const Checkpoint& checkpoint,
                                                 const PoolingOptions& options) {
  const Config& config = checkpoint.config;
  std::optional<PoolingConfig> pooling;
  if (options.pools.value_or(true)) {
    const auto is_other_task = [&] {
      return !pooling || pooling->task != options.task.value_or(pooling->task);
    };
    pooling = classifier_from_tokens(config);
    if (is_other_task()) pooling = read_sentence_transformer(checkpoint);
    if (is_other_task()) pooling = usual_pooling(checkpoint, options);
  }
  if (!pooling) {
    if (!options.mode && !options.uses_activation && !options.dimensions) return std::nullopt;
    throw Error(
        "--pooler-config is for a model that embeds or scores; add --runner pooling, or leave it out");
  }
  apply_options(*pooling, options);
  pooling->matryoshka_dimensions = config.get("matryoshka_dimensions", std::vector<int>());
  return pooling;
}

}  // namespace moraine
