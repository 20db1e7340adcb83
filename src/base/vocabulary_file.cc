#include "base/vocabulary_file.h"

#include <algorithm>
#include <fstream>
#include <vector>

#include "base/error.h"

namespace moraine {
namespace {

// Its first field has the tag of a line break, with which no line of base64 starts.
bool is_sentencepiece(const std::filesystem::path& file) {
  std::error_code ignored;
  return is_regular_file(file, ignored) && std::ifstream(file).get() == '\n';
}

}  // namespace

std::optional<std::string> find_vocabulary_file(std::span<const std::string> names) {
  const auto has = [&](const char* name) { return std::ranges::find(names, name) != names.end(); };
  if (has("tokenizer.json")) return "tokenizer.json";
  if (has("tiktoken.model")) return "tiktoken.model";
  std::optional<std::string> found;
  for (const std::string& name : names) {
    if (!name.ends_with(".tiktoken") || name.find('/') != std::string::npos) continue;
    if (found) throw Error("{} and {} are both vocabularies; keep only the model's own", *found, name);
    found = name;
  }
  if (!found && has("tokenizer.model")) return "tokenizer.model";
  if (!found && has("vocab.txt")) return "vocab.txt";
  return found;
}

std::optional<std::filesystem::path> vocabulary_file_in(const std::filesystem::path& folder) {
  std::error_code ignored;
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (entry.exists(ignored)) names.push_back(entry.path().filename());
  }
  const std::optional<std::string> name = find_vocabulary_file(names);
  if (!name || (name == "tokenizer.model" && is_sentencepiece(folder / *name))) return std::nullopt;
  return folder / *name;
}

}  // namespace moraine
