#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "checkpoint/checkpoint.h"
#include "checkpoint/hub/settings.h"

namespace moraine::hub {

// Whether the text has the form OWNER/NAME, or OWNER/NAME:TAG.
bool is_model_id(std::string_view text);

// The folder in the cache that has the model's needed files; or the first of its GGUF files, if it has a tag
// or no other weights. The network is used only if some may be missing.
std::filesystem::path fetch_snapshot(const std::string& model, const std::string& revision,
                                     CheckpointParts parts, const Settings& settings);

// The folder in the cache that has a repository's tokenizer. That need not be a model's.
std::filesystem::path fetch_tokenizer(const std::string& id, const std::string& revision,
                                      const Settings& settings);

// The same for a LoRA adapter.
std::filesystem::path fetch_adapter(const std::string& id, const Settings& settings);

}  // namespace moraine::hub
