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

// A model as published, in a folder on this machine.
struct Checkpoint {
  std::string name;  // as the user gave it
  std::filesystem::path folder;
  Config config;
  GenerationDefaults generation;
  std::filesystem::path download_dir;  // as open_checkpoint() got it, for ranks on other machines
};

// `model` is a folder, or a Hugging Face id whose files are brought into the hub cache first. That is
// `download_dir`, unless it is empty.
Checkpoint open_checkpoint(const std::string& model, CheckpointParts parts = {},
                           const std::string& revision = "main",
                           const std::filesystem::path& download_dir = {});

// The type of a model's floats as its config names it, such as "bfloat16".
std::optional<std::string> stated_dtype(const Config& config);

// Whether the folder has any weight files, whole or not.
bool has_weight_files(const Checkpoint& checkpoint);

// The stored weights, in whatever scheme each layer has. Reads headers only. A missing or broken file is
// among the problems() of the result.
std::unique_ptr<Weights> open_weights(const Checkpoint& checkpoint);

// Gaussian weights for the config alone, of the type and quantisation that the config names.
std::unique_ptr<Weights> dummy_weights(const Checkpoint& checkpoint);

}  // namespace moraine
