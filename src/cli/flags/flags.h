#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "api/served_model.h"
#include "checkpoint/checkpoint.h"
#include "cli/flags/model_flags.h"
#include "cli/parsing/command_line.h"
#include "cli/parsing/flag_values.h"
#include "comm/cluster_node.h"
#include "engine/options.h"

// The groups of flags that commands share. Each declares its flags when it is made, and holds their values
// once the line is parsed.
namespace moraine::cli {

// For every command that runs a model.
struct EngineFlags {
  explicit EngineFlags(CommandLine& line);
  EngineFlags(const EngineFlags&) = delete;

  EngineOptions options;
  MediaOptions media;
  transfer::Options transfer;
  std::optional<ClusterNode> node;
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
  const std::filesystem::path& generation_config() const { return options_.generation_config; }
  std::vector<std::string> names() const;  // that it is served under

  void store_responses_in(std::shared_ptr<responses::ResponseStore> store) {
    options_.response_store = std::move(store);
  }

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
