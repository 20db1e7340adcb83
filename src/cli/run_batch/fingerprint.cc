#include "cli/run_batch/fingerprint.h"

#include <fmt/format.h>

#include <set>

#include "base/checksum.h"
#include "base/vocabulary_file.h"
#include "checkpoint/file_names.h"
#include "checkpoint/gguf/model.h"

namespace moraine::cli {
namespace {

namespace fs = std::filesystem;

using NameSet = std::set<std::string>;

// Notes, results and other formats of the weights may lie in the folder too, and change at will.
NameSet model_files(const fs::path& folder, bool with_weights) {
  const FileNames names = list_folder(folder);
  NameSet loaded = {"config.json", "generation_config.json", "preprocessor_config.json",
                    "processor_config.json"};
  if (const auto description = find_description(names)) loaded.insert(*description);
  FileNames with_modules = names;
  for (const std::string& name : names) {
    with_modules.insert(with_modules.end(), {name + "/config.json", name + "/model.safetensors"});
  }
  for (const std::string& name : find_sentence_files(with_modules)) loaded.insert(name);
  if (with_weights) loaded.merge(find_weight_files(folder, names));
  return loaded;
}

NameSet tokenizer_files(const fs::path& folder) {
  NameSet loaded = {"tokenizer_config.json", "special_tokens_map.json",
                    "added_tokens.json",     "chat_template.jinja",
                    "chat_template.json",    "additional_chat_templates/tool_use.jinja"};
  if (const auto vocabulary = find_vocabulary_file(list_folder(folder))) loaded.insert(*vocabulary);
  return loaded;
}

}  // namespace

std::string fingerprint(const fs::path& file, ThreadPool& pool) { return checksum_of(File(file), pool); }

std::map<std::string, std::string> fingerprints(const Checkpoint& checkpoint, CheckpointParts parts,
                                                ThreadPool& pool) {
  std::map<std::string, std::string> by_name;
  const auto add = [&](const fs::path& folder, const NameSet& names) {
    for (const std::string& name : names) {
      if (std::error_code absent; is_regular_file(folder / name, absent)) {
        by_name[name] = fingerprint(folder / name, pool);
      }
    }
  };
  if (checkpoint.gguf) {
    // By their places in the set, since a GGUF file may have any name.
    for (int i = 0; const fs::path& part : checkpoint.gguf->parts) {
      by_name[fmt::format("GGUF part {}", ++i)] = fingerprint(part, pool);
    }
    if (!checkpoint.gguf->mmproj.empty()) by_name["mmproj"] = fingerprint(checkpoint.gguf->mmproj, pool);
  } else {
    add(checkpoint.folder, model_files(checkpoint.folder, parts.weights));
  }
  if (const fs::path& folder = checkpoint.tokenizer_path(); parts.tokenizer && is_directory(folder)) {
    add(folder, tokenizer_files(folder));
  }
  return by_name;
}

}  // namespace moraine::cli
