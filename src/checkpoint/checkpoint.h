#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/token.h"
#include "checkpoint/config.h"
#include "checkpoint/weights.h"

namespace moraine {

namespace gguf {
struct Model;
}

// What generation_config.json suggests for requests that do not say.
struct GenerationDefaults {
  std::vector<Token> eos_tokens;  // of generation_config.json and config.json together
  std::optional<double> temperature;
  std::optional<double> top_p;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  std::optional<int> top_k;
  std::optional<int> max_new_tokens;
};

// The files that a command needs beside the configs; nothing else is downloaded.
struct CheckpointParts {
  bool tokenizer = true;
  bool weights = true;
};

// A model as published, on this machine: a folder in transformers' format, or GGUF files. The config and the
// weights are in transformers' terms either way.
struct Checkpoint {
  std::string name;              // as the user gave it
  std::filesystem::path folder;  // or the first GGUF file
  Config config;
  GenerationDefaults generation;
  std::filesystem::path download_dir;       // as open_checkpoint() got it, for ranks on other machines
  std::shared_ptr<const gguf::Model> gguf;  // null for a folder
  std::string overrides;                    // those that `config` has had, for other ranks
  std::filesystem::path other_tokenizer;    // the folder that --tokenizer names, if it is given

  // Where the tokenizer and the chat template are.
  const std::filesystem::path& tokenizer_path() const {
    return other_tokenizer.empty() ? folder : other_tokenizer;
  }
};

// `model` is a folder, a GGUF file, or a Hugging Face id whose files are brought into the hub cache first.
// That is `download_dir`, unless it is empty. `mmproj` is as in gguf/model.h.
Checkpoint open_checkpoint(const std::string& model, CheckpointParts parts = {},
                           const std::string& revision = "main",
                           const std::filesystem::path& download_dir = {},
                           const std::optional<std::filesystem::path>& mmproj = std::nullopt);

// The folder of a tokenizer, which is given as a model is, and needs no config.json.
std::filesystem::path find_tokenizer(const std::string& name, const std::string& revision = "main",
                                     const std::filesystem::path& download_dir = {});

// The same for a LoRA adapter.
std::filesystem::path find_adapter(const std::string& name, const std::filesystem::path& download_dir);

GenerationDefaults read_generation_defaults(const Config& config);

// Adds those that the config names to the generation defaults.
void add_eos_tokens(Checkpoint& checkpoint);

// The type of a model's floats as its config names it, such as "bfloat16".
std::optional<std::string> stated_dtype(const Config& config);

// Whether the folder has any weight files, whole or not.
bool has_weight_files(const Checkpoint& checkpoint);

// The stored weights, in whatever scheme each layer has. Reads headers only. A missing or broken file is
// among the problems() of the result. `modules` are subfolders with further weights.
std::unique_ptr<Weights> open_weights(const Checkpoint& checkpoint,
                                      const std::vector<std::string>& modules = {});

// Gaussian weights for the config alone, of the type and quantisation that the config names.
std::unique_ptr<Weights> dummy_weights(const Checkpoint& checkpoint);

}  // namespace moraine
