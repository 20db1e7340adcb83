#include "engine/execution/checkpoint_sample.h"

#include <algorithm>
#include <set>

#include "base/file.h"
#include "checkpoint/file_names.h"
#include "checkpoint/gguf/model.h"
#include "checkpoint/lora/adapters.h"

namespace moraine {
namespace {

std::vector<std::filesystem::path> files_to_sample(const Checkpoint& checkpoint, bool with_weights) {
  if (checkpoint.gguf) return checkpoint.gguf->parts;
  const FileNames names = list_folder(checkpoint.folder);
  std::set<std::string> chosen = {"config.json", std::string(kModelOptConfig), std::string(kGptqConfig)};
  if (const std::optional<std::string> description = find_description(names)) chosen.insert(*description);
  if (with_weights) chosen.merge(find_weight_files(checkpoint.folder, names));
  std::vector<std::filesystem::path> files;
  for (const std::string& name : chosen) {
    if (std::error_code absent; is_regular_file(checkpoint.folder / name, absent)) {
      files.push_back(checkpoint.folder / name);
    }
  }
  return files;
}

}  // namespace

Digest sample_checkpoint(const Checkpoint& checkpoint, const ModelOptions& options) {
  constexpr int64_t kPageBytes = 4096;
  constexpr int64_t kPagesInAll = 1024;
  constexpr int64_t kLeastPagesEach = 8;
  std::vector<std::filesystem::path> paths = files_to_sample(checkpoint, !options.dummy_weights);
  for (const LoraModule& module : options.lora_modules) {
    std::ranges::copy(lora::files_of(checkpoint, module), std::back_inserter(paths));
  }
  Sha256 hash;
  std::vector<std::byte> page;
  for (const std::filesystem::path& path : paths) {
    const File file(path);
    hash.add(std::to_string(file.size()));
    const int64_t num_pages = std::max(kPagesInAll / std::ssize(paths), kLeastPagesEach);
    for (int64_t offset = 0; offset < file.size(); offset += std::max(file.size() / num_pages, kPageBytes)) {
      page.resize(std::min(kPageBytes, file.size() - offset));
      file.read(offset, page);
      hash.add(page);
    }
  }
  return hash.finish();
}

}  // namespace moraine
