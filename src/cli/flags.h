#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "api/served_model.h"
#include "checkpoint/checkpoint.h"
#include "cli/command_line.h"
#include "cli/flag_values.h"
#include "engine/options.h"

// The groups of flags that commands share. Each declares its flags when it is made, and holds their values
// once the line is parsed.
namespace moraine::cli {

// MODEL, and where it comes from.
class ModelFlags {
 public:
  // With --model, the first argument without a flag is `next_positional`, if the command has one.
  explicit ModelFlags(CommandLine& line, std::string* next_positional = nullptr);
  ModelFlags(const ModelFlags&) = delete;

  const std::string& name() const { return name_; }

  Checkpoint open(CheckpointParts parts = {}) const {
    return open_checkpoint(name_, parts, revision_, download_dir_, mmproj_);
  }
  Checkpoint open_other(const std::string& name, CheckpointParts parts) const {
    return open_checkpoint(name, parts, "main", download_dir_);
  }

  // For commands that run nothing, and so also take a config file by itself.
  bool is_bare_config() const;
  Checkpoint open_without_weights(bool with_tokenizer) const;

 private:
  std::string name_;
  std::string flagged_name_;
  std::string revision_ = "main";
  std::string download_dir_;
  std::optional<std::filesystem::path> mmproj_;
};

// For every command that runs a model.
struct EngineFlags {
  explicit EngineFlags(CommandLine& line);
  EngineFlags(const EngineFlags&) = delete;

  EngineOptions options;
  MediaOptions media;
  bool skip_tokenizer_init = false;
  std::optional<uint64_t> seed;
};

// For the commands that answer requests: all of the above, and what shapes requests and replies.
class ServingFlags {
 public:
  explicit ServingFlags(CommandLine& line);

  const ModelFlags& model() const { return model_; }
  EngineFlags& engine() { return engine_; }
  const EngineFlags& engine() const { return engine_; }
  const std::filesystem::path& chat_template() const { return options_.chat_template; }

  CheckpointParts parts() const;
  Checkpoint open() const { return model_.open(parts()); }
  ServedModel load(const Checkpoint& checkpoint) const;
  ServedModel load() const { return load(open()); }

 private:
  ModelFlags model_;
  EngineFlags engine_;
  ServingOptions options_;
};

}  // namespace moraine::cli
