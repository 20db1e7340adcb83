#include "checkpoint/gguf/parts.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "base/error.h"

namespace moraine::gguf {
namespace {

namespace fs = std::filesystem;

struct PartName {
  std::string stem;
  int number = 0;  // from 1
  int count = 0;

  fs::path path_of(int part) const { return fmt::format("{}-{:05}-of-{:05}.gguf", stem, part, count); }
};

std::optional<PartName> parse_part_name(const std::string& path) {
  constexpr std::string_view kPattern = "-#####-of-#####.gguf";
  if (path.size() < kPattern.size()) return std::nullopt;
  const size_t at = path.size() - kPattern.size();
  const auto fits = [](unsigned char c, char wanted) {
    return wanted == '#' ? std::isdigit(c) != 0 : c == wanted;
  };
  if (!std::ranges::equal(path.substr(at), kPattern, fits)) return std::nullopt;
  return PartName{path.substr(0, at), std::stoi(path.substr(at + 1)), std::stoi(path.substr(at + 10))};
}

GgufFile open_part(const PartName& name, int number) {
  const fs::path path = name.path_of(number);
  if (std::error_code ignored; !exists(path, ignored)) {
    throw Error("{} is missing; download all {} parts into one folder", path.string(), name.count);
  }
  GgufFile part(path);
  if (part.get<int64_t>("split.no", -1) != number - 1 || part.get<int64_t>("split.count", 0) != name.count) {
    throw Error("{} is not part {} of {}, whatever its name says; download it again", path.string(), number,
                name.count);
  }
  return part;
}

bool is_named_with(const fs::path& file, std::string_view word) {
  std::string name = file.filename();
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return name.find(word) != std::string::npos;
}

// None if the folder cannot be listed, which does not keep a file in it from being read.
std::set<fs::path> gguf_files_in(const fs::path& folder) {
  std::set<fs::path> files;
  std::error_code ignored;
  for (const fs::path& file : fs::directory_iterator(folder.empty() ? "." : folder, ignored)) {
    const std::string name = file.filename();
    if (name.ends_with(".gguf") && !name.starts_with('.')) files.insert(folder / name);
  }
  return files;
}

}  // namespace

std::vector<GgufFile> open_parts(const fs::path& any_part) {
  std::vector<GgufFile> parts = {GgufFile(any_part)};
  const auto count = parts[0].get<int64_t>("split.count", 0);
  if (count <= 1) return parts;
  const std::optional<PartName> name = parse_part_name(any_part);
  if (!name || name->count != count) {
    throw Error("{} is one of {} parts; give them back their names, as in NAME-00001-of-{:05}.gguf",
                any_part.string(), count, count);
  }
  parts.clear();
  int64_t num_tensors = 0;
  for (int number = 1; number <= count; ++number) {
    parts.push_back(open_part(*name, number));
    num_tensors += std::ssize(parts.back().tensors());
  }
  if (const auto stated = parts[0].get("split.tensors.count", num_tensors); stated != num_tensors) {
    throw Error("the parts of {} have {} tensors, not {}, so they are of different sets; download them again",
                parts[0].path().string(), num_tensors, stated);
  }
  return parts;
}

std::vector<fs::path> models_in(const fs::path& folder) {
  std::vector<fs::path> models;
  std::set<fs::path> sets;
  for (const fs::path& file : gguf_files_in(folder)) {
    if (is_named_with(file, "mmproj") || file.filename().string().starts_with("mtp-") ||
        file.filename().string().starts_with("imatrix") || is_named_with(file, "imatrix.gguf")) {
      continue;
    }
    const std::optional<PartName> name = parse_part_name(file);
    if (!name || sets.insert(name->path_of(1)).second) models.push_back(file);
  }
  return models;
}

std::vector<fs::path> mmproj_files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::path& file : gguf_files_in(folder)) {
    if (is_named_with(file, "mmproj")) files.push_back(file);
  }
  return files;
}

}  // namespace moraine::gguf
