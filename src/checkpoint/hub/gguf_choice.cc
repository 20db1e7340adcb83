#include "checkpoint/hub/gguf_choice.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <tuple>

#include "base/error.h"

namespace moraine::hub {
namespace {

constexpr std::string_view kGgufExtension = ".gguf";

std::string lowered(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

std::string_view last_segment(std::string_view path) { return path.substr(path.rfind('/') + 1); }

bool is_projector_name(std::string_view name) {
  return name.ends_with(kGgufExtension) && lowered(last_segment(name)).find("mmproj") != std::string::npos;
}

// Projectors, importance matrices and drafters are GGUF files too.
bool is_model_name(std::string_view name) {
  const std::string file = lowered(last_segment(name));
  for (const std::string_view start : {"imatrix", "mtp-", "eagle3-", "dflash-"}) {
    if (file.starts_with(start)) return false;
  }
  return name.ends_with(kGgufExtension) && !is_projector_name(name) && !file.ends_with(".imatrix.gguf");
}

// The number of parts of each model, by its path without their ending. It is 0 for a file that is not split.
using GgufModels = std::map<std::string, int>;

GgufModels gguf_models(const FileNames& names) {
  constexpr std::string_view kPart = "-00000-of-00000";
  const auto fits = [](char c, char form) { return form == '0' ? c >= '0' && c <= '9' : c == form; };
  GgufModels models;
  for (std::string_view name : names) {
    if (!is_model_name(name)) continue;
    name.remove_suffix(kGgufExtension.size());
    const size_t end = name.size() - std::min(name.size(), kPart.size());
    const bool is_part = std::ranges::equal(name.substr(end), kPart, fits);
    const int num_parts = is_part ? std::stoi(std::string(name.substr(name.size() - 5))) : 0;
    int& known = models[std::string(num_parts > 0 ? name.substr(0, end) : name)];
    known = std::max(known, num_parts);
  }
  return models;
}

// UD-Q4_K_M has the word Q4_K_M too, and gives way to the plain one.
enum class TagFit { none, loose, word, file_name, path };

TagFit tag_fit(std::string_view model, std::string_view tag) {
  const std::string path = fmt::format("/{}/", lowered(model));
  const std::string word = lowered(tag);
  if (path == fmt::format("/{}/", word)) return TagFit::path;
  if (path.ends_with(fmt::format("/{}/", word))) return TagFit::file_name;
  const auto is_gap = [](char c) { return c == '-' || c == '.' || c == '/'; };
  TagFit best = TagFit::none;
  for (size_t at = path.find(word, 1); at != std::string::npos; at = path.find(word, at + 1)) {
    if (!is_gap(path[at + word.size()]) || (!is_gap(path[at - 1]) && path[at - 1] != '_')) continue;
    const bool is_loose = path[at - 1] == '_' || std::string_view(path).substr(0, at).ends_with("ud-");
    best = std::max(best, is_loose ? TagFit::loose : TagFit::word);
  }
  return best;
}

GgufModels best_fits(GgufModels models, std::string_view tag) {
  TagFit best = TagFit::loose;
  for (const auto& [model, num_parts] : models) best = std::max(best, tag_fit(model, tag));
  std::erase_if(models, [&](const auto& model) { return tag_fit(model.first, tag) != best; });
  return models;
}

// The shortest ending of the path that names no other, with the UD that belongs to it.
std::string_view tag_for(const std::string& model, const GgufModels& models) {
  for (size_t at = model.size(); at > 0; --at) {
    const std::string_view tag = std::string_view(model).substr(at);
    if (tag.empty() || std::string_view("-./").find(model[at - 1]) == std::string_view::npos) continue;
    if (tag_fit(model, tag) == TagFit::loose) continue;
    const GgufModels fitting = best_fits(models, tag);
    if (fitting.size() == 1 && fitting.contains(model)) return tag;
  }
  return model;
}

std::string list_tags(const GgufModels& listed, const GgufModels& all) {
  constexpr size_t kMostListed = 64;
  std::vector<std::string_view> tags;
  for (const auto& [model, num_parts] : listed) {
    tags.push_back(tags.size() < kMostListed ? tag_for(model, all) : "and more");
    if (tags.size() > kMostListed) break;
  }
  return fmt::format("{}", fmt::join(tags, ", "));
}

}  // namespace

bool has_gguf_model(const FileNames& names) { return std::ranges::any_of(names, is_model_name); }

FileNames choose_gguf_model(const FileNames& names, std::string_view tag, std::string_view place) {
  const GgufModels models = gguf_models(names);
  if (models.empty()) {
    throw Error("{} has no GGUF model; leave out :{}, or name a repository that has", place, tag);
  }
  GgufModels fitting;
  if (tag.empty()) {
    fitting = best_fits(models, "Q4_K_M");
    if (fitting.empty()) fitting = best_fits(models, "Q8_0");
    if (fitting.empty()) fitting = models;
  } else {
    // A file's own name is a tag too.
    const GgufModels named = gguf_models({std::string(tag)});
    fitting = best_fits(models, named.empty() ? tag : named.begin()->first);
  }
  if (fitting.empty()) {
    throw Error("{} has no {}; put one of these after the colon: {}", place, tag, list_tags(models, models));
  }
  if (fitting.size() > 1) {
    throw Error("{} has several GGUF models{}{}; put one of these after a colon: {}", place,
                tag.empty() ? "" : " that fit ", tag, list_tags(tag.empty() ? models : fitting, models));
  }
  const auto& [model, num_parts] = *fitting.begin();
  if (num_parts == 0) return {model + std::string(kGgufExtension)};
  FileNames parts;
  for (int part = 1; part <= num_parts; ++part) {
    parts.push_back(fmt::format("{}-{:05}-of-{:05}{}", model, part, num_parts, kGgufExtension));
  }
  return parts;
}

std::optional<std::string> choose_gguf_projector(const FileNames& names, const std::string& model) {
  const std::filesystem::path folder = std::filesystem::path(model).parent_path();
  // The nearest, and then one of 16 bits, as the model was trained in.
  std::optional<std::tuple<bool, bool, std::string>> best;
  for (const std::string& name : names) {
    const std::filesystem::path place = std::filesystem::path(name).parent_path();
    if (!is_projector_name(name) || (place != folder && place != folder.parent_path())) continue;
    const std::tuple rank(place != folder, lowered(name).find("f16") == std::string::npos, name);
    if (!best || rank < *best) best = rank;
  }
  return best ? std::optional(std::get<std::string>(*best)) : std::nullopt;
}

}  // namespace moraine::hub
