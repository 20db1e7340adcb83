#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "checkpoint/checkpoint.h"
#include "cli/parsing/command_line.h"

namespace moraine::cli {

// MODEL, where it comes from, and what takes the place of its own files. It holds the values of its flags
// once the line is parsed.
class ModelFlags {
 public:
  // With --model, the first argument without a flag is `next_positional`, if the command has one.
  explicit ModelFlags(CommandLine& line, std::string* next_positional = nullptr);
  ModelFlags(const ModelFlags&) = delete;

  const std::string& name() const { return name_; }

  Checkpoint open(CheckpointParts parts = {}) const;

  // As it is published, without this model's overrides.
  Checkpoint open_other(const std::string& name, CheckpointParts parts) const {
    return open_checkpoint(name, parts, "main", download_dir_);
  }

  // For commands that run nothing, and so also take a config file by itself.
  bool is_bare_config() const;
  Checkpoint open_without_weights(bool with_tokenizer) const;

 private:
  void add_override_flags(CommandLine& line);
  void add_overrides(const Json& more);
  bool has_other_tokenizer() const;

  std::string name_;
  std::string flagged_name_;
  std::string revision_ = "main";
  std::string download_dir_;
  std::optional<std::filesystem::path> mmproj_;
  std::string tokenizer_;
  std::string tokenizer_revision_;
  std::string overrides_;  // a JSON object, or empty
};

}  // namespace moraine::cli
