#include "cli/fingerprint.h"

#include <fmt/format.h>

#include <set>

#include "base/checksum.h"
#include "base/vocabulary_file.h"
#include "checkpoint/file_names.h"
#include "checkpoint/gguf/model.h"

namespace moraine::cli {
namespace {

namespace fs = std::filesystem;

// Notes, results and other formats of the weights may lie in the folder too, and change at will.
std::set<std::string> loaded_files(const fs::path& folder, CheckpointParts parts) {
  const FileNames names = list_folder(folder);
  std::set<std::string> loaded = {"config.json", "generation_config.json", "preprocessor_config.json",
                                  "processor_config.json"};
  if (const auto description = find_description(names)) loaded.insert(*description);
  if (parts.tokenizer) {
    if (const auto vocabulary = find_vocabulary_file(names)) loaded.insert(*vocabulary);
    loaded.insert({"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
                   "chat_template.jinja", "chat_template.json", "additional_chat_templates/tool_use.jinja"});
  }
  if (const auto weights = parts.weights ? find_weights(names) : std::nullopt) {
    loaded.insert(*weights);
    if (is_index(*weights)) {
      for (const auto& [tensor, shard] : read_index(folder / *weights)) loaded.insert(shard);
    }
  }
  std::error_code absent;
  std::erase_if(loaded, [&](const std::string& name) { return !is_regular_file(folder / name, absent); });
  return loaded;
}

}  // namespace

std::string fingerprint(const fs::path& file, ThreadPool& pool) { return checksum_of(File(file), pool); }

std::map<std::string, std::string> fingerprints(const Checkpoint& checkpoint, CheckpointParts parts,
                                                ThreadPool& pool) {
  std::map<std::string, std::string> by_name;
  if (checkpoint.gguf) {
    // By their places in the set, since a GGUF file may have any name.
    for (int i = 0; const fs::path& part : checkpoint.gguf->parts) {
      by_name[fmt::format("GGUF part {}", ++i)] = fingerprint(part, pool);
    }
    if (!checkpoint.gguf->mmproj.empty()) by_name["mmproj"] = fingerprint(checkpoint.gguf->mmproj, pool);
    return by_name;
  }
  for (const std::string& name : loaded_files(checkpoint.folder, parts)) {
    by_name[name] = fingerprint(checkpoint.folder / name, pool);
  }
  return by_name;
}

}  // namespace moraine::cli
