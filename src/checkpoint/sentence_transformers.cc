#include "checkpoint/sentence_transformers.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <climits>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/file_names.h"

namespace moraine {
namespace {

// Empty if there is no such file.
Config read_if_there(const std::filesystem::path& file) {
  std::error_code absent;
  return is_regular_file(file, absent) ? Config::read(file) : Config::parse("{}", file.string());
}

// The "Tanh" of "torch.nn.modules.activation.Tanh". A class from elsewhere keeps its whole name.
std::string class_in(std::string_view package, const std::string& name) {
  return name.starts_with(package) ? name.substr(name.rfind('.') + 1) : name;
}

template <typename T>
std::optional<T> find_activation(const Config& config, const char* key,
                                 const std::map<std::string, T>& choices) {
  const auto name = config.find<std::string>(key);
  if (!name) return std::nullopt;
  const auto found = choices.find(class_in("torch.nn.", *name));
  if (found == choices.end()) config.reject(key, fmt::format(R"(is "{}", which is not supported)", *name));
  return found->second;
}

std::optional<PoolerActivation> find_score_activation(const Config& config, const char* key) {
  using enum PoolerActivation;
  return find_activation<PoolerActivation>(
      config, key, {{"Identity", identity}, {"Sigmoid", sigmoid}, {"Softmax", softmax}, {"Tanh", tanh}});
}

// transformers writes 1e30 for no limit, and Python may write Infinity.
std::optional<int> find_length(const Config& config, const char* key) {
  if (config.has(key) && config.json().at(key) == "Infinity") return std::nullopt;
  const double length = config.find<double>(key).value_or(0);
  return length >= 1 && length <= INT_MAX ? std::optional(static_cast<int>(length)) : std::nullopt;
}

void refuse_keys(const Config& config, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (config.has(key) && !config.json().at(key).empty()) config.reject(key, "is not supported");
  }
}

std::vector<PoolingMode> read_modes(const Config& config) {
  constexpr auto kOldKeys = std::to_array<std::string_view>(
      {"cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"});
  std::vector<PoolingMode> modes;
  for (const std::string& name : config.get("pooling_mode", std::vector<std::string>())) {
    const auto* found = std::ranges::find(kPoolingModeNames, name);
    if (found == kPoolingModeNames.end()) {
      config.reject("pooling_mode", fmt::format(R"(is "{}", but must be one of {})", name,
                                                fmt::join(kPoolingModeNames, ", ")));
    }
    modes.push_back(static_cast<PoolingMode>(found - kPoolingModeNames.begin()));
  }
  if (modes.size() > kPoolingModeNames.size()) config.reject("pooling_mode", "has too many entries");
  for (size_t mode = 0; mode < kOldKeys.size() && !config.has("pooling_mode"); ++mode) {
    if (config.get(fmt::format("pooling_mode_{}", kOldKeys[mode]), false)) {
      modes.push_back(static_cast<PoolingMode>(mode));
    }
  }
  return modes.empty() ? std::vector{PoolingMode::mean} : modes;
}

PoolerModule read_dense(const Config& config, const std::string& folder) {
  const auto activation = find_activation<std::string>(config, "activation_function",
                                                       {{"Identity", "identity"},
                                                        {"GELU", "gelu"},
                                                        {"ReLU", "relu"},
                                                        {"SiLU", "silu"},
                                                        {"Sigmoid", "sigmoid"},
                                                        {"Tanh", "tanh"}});
  return {.folder = folder,
          .outputs = config.size("out_features"),
          .has_bias = config.get("bias", true),
          .has_residual = config.get("use_residual", false),
          .activation = activation.value_or("tanh")};
}

class ModulesReader {
 public:
  explicit ModulesReader(const Checkpoint& checkpoint)
      : checkpoint_(checkpoint), settings_(read_if_there(checkpoint.folder / kSentenceSettings)) {}

  PoolingConfig read(const Config& list) && {
    read_settings();
    const auto modules = list.get<std::vector<Config>>("modules");
    if (modules.empty() || modules.size() > kMostModules) {
      list.reject("modules", fmt::format("must be 1 to {}", kMostModules));
    }
    read_transformer(modules[0]);
    for (const Config& module : std::span(modules).subspan(1)) read_module(module);
    if (pooling_.modes.empty() && pooling_.num_labels == 0 && !pooling_.scores_by_logits()) {
      list.reject("modules", "have no Pooling, and an embedding for each token is not supported");
    }
    choose_activation();
    return std::move(pooling_);
  }

 private:
  static constexpr size_t kMostModules = 64;

  static std::string type_of(const Config& module) {
    return class_in("sentence_transformers.", module.get<std::string>("type"));
  }

  void read_settings() {
    const auto type = settings_.get<std::string>("model_type", "SentenceTransformer");
    if (type != "SentenceTransformer" && type != "CrossEncoder") {
      settings_.reject("model_type",
                       fmt::format(R"(is "{}", but must be SentenceTransformer or CrossEncoder)", type));
    }
    if (type == "CrossEncoder") pooling_.task = PoolingTask::score;
    if (const auto prompts = settings_.find<Config>("prompts")) {
      for (const auto& [name, text] : prompts->strings()) pooling_.prompts[name] = text;
    }
    pooling_.default_prompt_name = settings_.find<std::string>("default_prompt_name");
    if (pooling_.default_prompt_name && !pooling_.prompts.contains(*pooling_.default_prompt_name)) {
      settings_.reject("default_prompt_name", "names none of the prompts");
    }
    if (settings_.has("truncate_dim")) pooling_.dimensions = settings_.size("truncate_dim");
  }

  Config transformer_config() const {
    const FileNames names = list_folder(checkpoint_.folder);
    const auto name = std::ranges::find_if(names, is_sentence_transformer_config);
    return read_if_there(checkpoint_.folder / (name == names.end() ? "sentence_bert_config.json" : *name));
  }

  void read_transformer(const Config& module) {
    if (const std::string type = type_of(module); type != "Transformer") {
      module.reject("type", fmt::format("is {}, but the first module must be a Transformer", type));
    }
    if (const auto path = module.get<std::string>("path", ""); !path.empty() && path != ".") {
      module.reject("path", "must be empty; save the model again with a newer sentence-transformers");
    }
    const Config config = transformer_config();
    refuse_keys(config, {"query_length", "document_length", "query_expansion", "config_args", "config_kwargs",
                         "tokenizer_name_or_path"});
    pooling_.max_length = find_length(config, "max_seq_length");
    for (const char* key : {"tokenizer_args", "processor_kwargs"}) {
      const auto given = config.find<Config>(key);
      if (given && given->has("model_max_length")) {
        pooling_.max_length = find_length(*given, "model_max_length");
      }
    }
    if (!pooling_.max_length) pooling_.max_length = tokenizer_max_length(checkpoint_);
    read_task(config);
    if (const auto processing = config.find<Config>("processing_kwargs")) read_processing(*processing);
  }

  void read_task(const Config& config) {
    task_ = config.get<std::string>("transformer_task", kExtractsFeatures);
    if (task_ == "sequence-classification") {
      pooling_.task = PoolingTask::score;
      pooling_.num_labels = count_labels(checkpoint_.config);
    } else if (task_ != kExtractsFeatures && task_ != kGenerates) {
      config.reject("transformer_task", fmt::format(R"(is "{}", which is not supported)", task_));
    }
    const auto modalities = config.find<Config>("modality_config");
    if (!modalities) return;
    pooling_.uses_chat_template = modalities->has("message");
    for (const Config& modality : modalities->objects()) {
      modality.require("method_output_name", task_ == kExtractsFeatures ? "last_hidden_state" : "logits");
    }
  }

  void read_processing(const Config& processing) {
    for (const Config& group : processing.objects()) {
      for (const std::string& key : group.keys()) {
        if (key == "add_generation_prompt") {
          pooling_.adds_generation_prompt = group.get<bool>(key);
        } else if (key == "max_length") {
          pooling_.max_length = group.size(key);
        } else if (key != "padding" && key != "truncation" && key != "pad_to_multiple_of") {
          group.reject(key, "is not supported");
        }
      }
    }
  }

  void read_module(const Config& module) {
    const std::string type = type_of(module);
    if (type == "Dropout") return;
    const auto folder = module.get<std::string>("path");
    if (!stays_inside(folder)) module.reject("path", "must name a folder inside the model's");
    const std::filesystem::path file = checkpoint_.folder / folder / "config.json";
    const bool is_pooled = !pooling_.modes.empty();

    if (type == "Pooling" && !is_pooled && task_ == kExtractsFeatures) {
      const Config config = Config::read(file);
      pooling_.modes = read_modes(config);
      pooling_.pools_prompt = config.get("include_prompt", true);
    } else if (type == "LogitScore" && task_ == kGenerates) {
      read_logit_score(Config::read(file));
    } else if (type == "Dense" && is_pooled) {
      add(read_dense(Config::read(file), folder), file);
    } else if (type == "LayerNorm" && is_pooled) {
      add({PoolerModule::Kind::layer_norm, folder}, file);
    } else if (type == "Normalize" && is_pooled) {
      add({PoolerModule::Kind::normalize}, file);
    } else {
      module.reject("type",
                    fmt::format("is {}, which is not supported there; a Transformer may be followed by "
                                "LogitScore, or by Pooling and then Dense, LayerNorm and Normalize",
                                type));
    }
  }

  void read_logit_score(const Config& config) {
    pooling_.task = PoolingTask::score;
    pooling_.label_tokens = {config.get<int>("true_token_id")};
    if (const auto no = config.find<int>("false_token_id")) {
      pooling_.label_tokens.insert(pooling_.label_tokens.begin(), *no);
    }
  }

  // Modules pass their results on by name. Only a plain chain is supported.
  void add(PoolerModule module, const std::filesystem::path& file) {
    const Config config = read_if_there(file);
    if (config.get<std::string>("module_input_name", "sentence_embedding") != last_output_) {
      config.reject("module_input_name",
                    fmt::format(R"(must be "{}", which the module before gives)", last_output_));
    }
    last_output_ = config.get("module_output_name", last_output_);
    if (pooling_.task == PoolingTask::embed && last_output_ != "sentence_embedding") {
      config.reject("module_output_name", R"(must be "sentence_embedding")");
    }
    pooling_.modules.push_back(std::move(module));
  }

  // A last Normalize is left to each request, which may cut the embedding short first.
  void choose_activation() {
    std::vector<PoolerModule>& modules = pooling_.modules;
    if (pooling_.task == PoolingTask::score) {
      const int num_labels = modules.empty() ? pooling_.num_labels : modules.back().outputs;
      const auto own = find_score_activation(settings_, "activation_fn");
      pooling_.activation = own ? *own : score_activation(checkpoint_.config, num_labels);
      return;
    }
    pooling_.activation = PoolerActivation::normalize;
    pooling_.uses_activation = !modules.empty() && modules.back().kind == PoolerModule::Kind::normalize;
    if (pooling_.uses_activation) modules.pop_back();
  }

  static constexpr const char* kExtractsFeatures = "feature-extraction";
  static constexpr const char* kGenerates = "text-generation";

  const Checkpoint& checkpoint_;
  Config settings_;
  std::string task_;  // of the Transformer
  std::string last_output_ = "sentence_embedding";
  PoolingConfig pooling_;
};

}  // namespace

std::optional<PoolingConfig> read_sentence_transformer(const Checkpoint& checkpoint) {
  const std::filesystem::path file = checkpoint.folder / kSentenceModules;
  if (std::error_code absent; !exists(symlink_status(file, absent))) return std::nullopt;
  return ModulesReader(checkpoint)
      .read(Config::parse(to_text({{"modules", read_json(file)}}), file.string()));
}

PoolerActivation score_activation(const Config& config, int num_labels) {
  const auto settings = config.find<Config>("sentence_transformers");
  if (const auto own = settings ? find_score_activation(*settings, "activation_fn") : std::nullopt) {
    return *own;
  }
  return find_score_activation(config, "sbert_ce_default_activation_function")
      .value_or(num_labels > 1 ? PoolerActivation::softmax : PoolerActivation::sigmoid);
}

std::optional<int> tokenizer_max_length(const Checkpoint& checkpoint) {
  return find_length(read_if_there(checkpoint.tokenizer_path() / "tokenizer_config.json"),
                     "model_max_length");
}

}  // namespace moraine
