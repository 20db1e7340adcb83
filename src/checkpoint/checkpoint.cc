#include "checkpoint/checkpoint.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/gguf.h"
#include "base/vocabulary_file.h"
#include "checkpoint/file_names.h"
#include "checkpoint/gguf/model.h"
#include "checkpoint/gguf/parts.h"
#include "checkpoint/hub/snapshot.h"

namespace moraine {
namespace {

namespace fs = std::filesystem;

hub::Settings hub_settings(const fs::path& download_dir) {
  hub::Settings settings = hub::Settings::from_environment();
  if (!download_dir.empty()) settings.cache = download_dir;
  return settings;
}

fs::path find_model(const std::string& model, CheckpointParts parts, const std::string& revision,
                    const fs::path& download_dir) {
  std::error_code ignored;
  if (fs::is_directory(model, ignored) || is_gguf_file(model)) return model;
  if (fs::exists(model, ignored)) {
    throw Error(
        "{} is a file; give the folder that holds config.json and the safetensors weights, or a GGUF file",
        model);
  }
  // "models/x.gguf" has the form of an id too. A repository of that name can be had with a tag.
  if (model.ends_with(".gguf") && model.find(':') == std::string::npos) {
    throw Error("there is no file {}; check the path, or name a Hugging Face model as OWNER/NAME:TYPE",
                model);
  }
  if (!hub::is_model_id(model)) {
    throw Error("there is no folder {}; give a model's folder, or a Hugging Face id as OWNER/NAME", model);
  }
  try {
    return hub::fetch_snapshot(model, revision, parts, hub_settings(download_dir));
  } catch (const Error& error) {
    if (!fs::is_directory(fs::path(model).parent_path(), ignored)) throw;
    // With its first half a folder, this is more likely a mistyped path than an id.
    throw Error("there is no folder {}; check the path. Taken as a Hugging Face id: {}", model, error.what());
  }
}

void read_eos_tokens(const Config& config, std::vector<Token>& tokens) {
  constexpr size_t kMaxEosTokens = 1024;
  const auto listed = config.get<std::vector<int>>("eos_token_id", {});
  if (listed.size() > kMaxEosTokens) {
    config.reject("eos_token_id", fmt::format("may hold at most {} tokens", kMaxEosTokens));
  }
  for (const int token : listed) {
    if (token >= 0 && std::ranges::find(tokens, token) == tokens.end()) tokens.push_back(token);
  }
}

// Weights in transformers' format come first. Downloads of GGUF files often have a config.json too.
std::optional<fs::path> gguf_file_of(const fs::path& path) {
  if (!is_directory(path)) return path;
  const std::vector<fs::path> models = gguf::models_in(path);
  if (models.empty() || find_weights(list_folder(path))) return std::nullopt;
  if (models.size() == 1) return models[0];
  std::vector<std::string> names;
  names.reserve(models.size());
  for (const fs::path& file : models) names.push_back(file.filename());
  throw Error("{} has several GGUF models; give the path of one: {}", path.string(), fmt::join(names, ", "));
}

Checkpoint open_folder(const std::string& model, const fs::path& folder) {
  const FileNames names = list_folder(folder);
  if (!std::ranges::binary_search(names, "config.json")) {
    if (std::ranges::any_of(names, is_weight_file) && !find_weights(names)) {
      throw Error("{}", explain_no_weights(names, model));
    }
    throw Error("{} has no config.json; give the folder of a model in the transformers format", model);
  }
  Checkpoint checkpoint{.folder = folder, .config = Config::read(folder / "config.json")};
  if (std::ranges::binary_search(names, "generation_config.json")) {
    checkpoint.generation = read_generation_defaults(Config::read(folder / "generation_config.json"));
  }
  return checkpoint;
}

}  // namespace

// The sampler takes these on trust, so they have the bounds of a request's.
GenerationDefaults read_generation_defaults(const Config& config) {
  using Float = std::numeric_limits<float>;
  const auto number = [&](std::string_view key, double least, double most, std::string_view range) {
    const std::optional<double> value = config.find<double>(key);
    if (value && (*value < least || *value > most)) {
      config.reject(key, fmt::format("must be {}, not {}", range, *value));
    }
    return value;
  };
  GenerationDefaults defaults{
      .temperature = number("temperature", 0, Float::max(), "0 or more"),
      .top_p = number("top_p", 0, 1, "0 to 1"),
      .min_p = number("min_p", 0, 1, "0 to 1"),
      .repetition_penalty = number("repetition_penalty", Float::min(), Float::max(), "above 0"),
      .top_k = config.find<int>("top_k")};
  if (defaults.top_p == 0) defaults.top_p = Float::min();  // in transformers it keeps the likeliest token
  if (config.has("max_new_tokens")) {
    defaults.max_new_tokens = config.size("max_new_tokens", std::nullopt, std::numeric_limits<int>::max());
  }
  read_eos_tokens(config, defaults.eos_tokens);
  return defaults;
}

Checkpoint open_checkpoint(const std::string& model, CheckpointParts parts, const std::string& revision,
                           const fs::path& download_dir, const std::optional<fs::path>& mmproj) {
  const fs::path path = find_model(model, parts, revision, download_dir);
  const std::optional<fs::path> file = gguf_file_of(path);
  if (!file && mmproj && !mmproj->empty()) {
    throw Error("--mmproj goes with a GGUF file, and {} is not one; leave it out", model);
  }
  Checkpoint checkpoint = file ? gguf::open_checkpoint(*file, mmproj) : open_folder(model, path);
  checkpoint.name = model;
  checkpoint.download_dir = download_dir;
  add_eos_tokens(checkpoint);
  return checkpoint;
}

fs::path find_tokenizer(const std::string& name, const std::string& revision, const fs::path& download_dir) {
  std::error_code absent;
  if (fs::is_directory(name, absent)) {
    if (vocabulary_file_in(name)) return name;
    throw Error("--tokenizer {} has no tokenizer.json; give a folder that has one", name);
  }
  if (fs::exists(name, absent) || !hub::is_model_id(name) || name.find(':') != name.npos) {
    throw Error("--tokenizer {} is no folder; give the one with tokenizer.json, or an id as OWNER/NAME",
                name);
  }
  return hub::fetch_tokenizer(name, revision, hub_settings(download_dir));
}

fs::path find_adapter(const std::string& name, const fs::path& download_dir) {
  std::error_code absent;
  if (fs::is_directory(name, absent)) return name;
  // With its first half a folder, it is more likely a mistyped path than an id.
  if (fs::is_directory(fs::path(name).parent_path(), absent) || !hub::is_model_id(name) ||
      name.find(':') != name.npos) {
    throw Error("{} is no folder; give the one with {}, or an id as OWNER/NAME", name, kAdapterConfig);
  }
  return hub::fetch_adapter(name, hub_settings(download_dir));
}

void add_eos_tokens(Checkpoint& checkpoint) {
  read_eos_tokens(checkpoint.config, checkpoint.generation.eos_tokens);
  if (const auto text = checkpoint.config.find<Config>("text_config")) {
    read_eos_tokens(*text, checkpoint.generation.eos_tokens);
  }
}

std::optional<std::string> stated_dtype(const Config& config) {
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (config.has(key)) return config.get<std::string>(key);
  }
  const auto text = config.find<Config>("text_config");
  return text ? stated_dtype(*text) : std::nullopt;
}

bool has_weight_files(const Checkpoint& checkpoint) {
  return checkpoint.gguf || std::ranges::any_of(list_folder(checkpoint.folder), is_weight_file);
}

}  // namespace moraine
