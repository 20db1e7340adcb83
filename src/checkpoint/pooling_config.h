#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "checkpoint/pooling_mode.h"

// What a model that embeds or scores texts makes of its hidden states.
namespace moraine {

enum class PoolingTask { embed, score };

// What ends a model, unless a request asks for its raw outputs.
enum class PoolerActivation { identity, normalize, sigmoid, softmax, tanh };
inline constexpr auto kPoolerActivationNames =
    std::to_array<std::string_view>({"identity", "normalize", "sigmoid", "softmax", "tanh"});

// A module of sentence-transformers that follows the pooling. Its tensors are `folder`.NAME.
struct PoolerModule {
  enum class Kind { dense, layer_norm, normalize };

  Kind kind = Kind::dense;
  std::string folder;

  // Of a dense one.
  int outputs = 0;
  bool has_bias = true;
  bool has_residual = false;
  std::string activation;  // as hidden_act would name it, or "identity"
};

struct PoolingConfig {
  PoolingTask task = PoolingTask::embed;
  std::vector<PoolingMode> modes;  // none for the family's own
  std::vector<PoolerModule> modules;
  int num_labels = 0;  // of the family's classifier, if that is used
  PoolerActivation activation = PoolerActivation::identity;
  bool uses_activation = true;  // for a request that does not say

  // A decoder may score by the logit of the last of these, less that of the first if there are two. They are
  // given by id or by their text.
  std::vector<Token> label_tokens;
  std::vector<std::string> label_token_texts;

  std::optional<int> max_length;           // that it was made for, if that is stated
  std::optional<int> dimensions;           // for a request that does not say
  std::vector<int> matryoshka_dimensions;  // empty for any

  // For whoever makes tokens of texts.
  std::map<std::string, std::string> prompts;  // by name, to put before a text
  std::optional<std::string> default_prompt_name;
  bool pools_prompt = true;  // or else see PoolingParams::first_pooled_token
  bool uses_chat_template = false;
  bool adds_generation_prompt = false;

  bool scores_by_logits() const { return !label_tokens.empty() || !label_token_texts.empty(); }
};

// vLLM's flags, which overrule a checkpoint's files.
struct PoolingOptions {
  std::optional<bool> pools;        // --runner
  std::optional<PoolingTask> task;  // --convert
  std::optional<PoolingMode> mode;  // the rest is --pooler-config
  std::optional<bool> uses_activation;
  std::optional<int> dimensions;
};

class Config;
struct Checkpoint;

// By config.json, for a model that is ...ForSequenceClassification.
bool has_classifier(const Config& config);
int count_labels(const Config& config);

// Nothing for a model that only generates. Throws an Error that names what is not supported.
std::optional<PoolingConfig> read_pooling_config(const Checkpoint& checkpoint,
                                                 const PoolingOptions& options = {});

}  // namespace moraine
