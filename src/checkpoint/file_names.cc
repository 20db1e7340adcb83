#include "checkpoint/file_names.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/config.h"

namespace moraine {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSafetensors = ".safetensors";
constexpr std::string_view kIndex = ".safetensors.index.json";

bool is_pickle(std::string_view name) {
  return (name.ends_with(".bin") && name != "training_args.bin") || name.ends_with(".pt") ||
         name.ends_with(".pth");
}

// The file STEM + SUFFIX. A stem that ends in "_" is followed by one of ModelSlim's types, such as "w8a8".
std::optional<std::string> find_file(const FileNames& names, std::string_view stem, std::string_view suffix) {
  FileNames matches;
  for (const std::string& name : names) {
    if (!name.starts_with(stem) || !name.ends_with(suffix)) continue;
    const std::string type = name.substr(stem.size(), name.size() - stem.size() - suffix.size());
    if (stem.ends_with('_') ? type.find_first_of("-./") == std::string::npos : type.empty()) {
      matches.push_back(name);
    }
  }
  if (matches.size() > 1) {
    throw Error("{} belong to different exports; keep each in a folder of its own",
                fmt::join(matches, " and "));
  }
  return matches.empty() ? std::nullopt : std::optional(matches.front());
}

}  // namespace

FileNames list_folder(const fs::path& folder) {
  std::error_code error;
  FileNames names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    names.push_back(entry.path().filename());
  }
  if (error) throw Error("cannot list {}: {}", folder.string(), error.message());
  std::ranges::sort(names);
  return names;
}

bool stays_inside(std::string_view path) {
  if (path.empty() || path.find('\0') != std::string_view::npos) return false;
  const fs::path parts(path);
  return parts.is_relative() &&
         std::ranges::none_of(parts, [](const fs::path& part) { return part == ".."; });
}

bool is_weight_file(std::string_view name) {
  return name.ends_with(kSafetensors) || is_index(name) || name.ends_with(".gguf") || is_pickle(name);
}

std::optional<std::string> find_weights(const FileNames& names) {
  // ModelSlim's come first, because its exports may carry the index of the model they were made from.
  for (const std::string_view stem : {"quant_model_weights", "quant_model_weight_", "model"}) {
    for (const std::string_view suffix : {kSafetensors, kIndex}) {
      if (auto name = find_file(names, stem, suffix)) return name;
    }
  }
  return std::nullopt;
}

std::optional<std::string> find_description(const FileNames& names) {
  if (auto name = find_file(names, "quant_model_description", ".json")) return name;
  return find_file(names, "quant_model_description_", ".json");
}

bool is_index(std::string_view name) { return name.ends_with(kIndex); }

bool is_sentence_transformer_config(std::string_view name) {
  return name.starts_with("sentence_") && name.ends_with("_config.json");
}

FileNames find_sentence_files(const FileNames& names) {
  // Such as 1_Pooling/config.json. Module 0 is the transformer.
  const auto is_of_module = [](const fs::path& file) {
    const std::string folder = file.parent_path();
    const size_t digits = folder.find_first_not_of("0123456789");
    return digits > 0 && digits < folder.size() && folder[digits] == '_' && folder[0] != '0' &&
           folder.find('/') == std::string::npos &&
           (file.filename() == "config.json" || file.filename() == "model.safetensors");
  };
  FileNames found;
  if (std::ranges::count(names, kSentenceModules) == 0) return found;
  for (const std::string& name : names) {
    if (name == kSentenceSettings || is_sentence_transformer_config(name) || is_of_module(name)) {
      found.push_back(name);
    }
  }
  found.emplace_back(kSentenceModules);
  return found;
}

std::map<std::string, std::string> read_index(const fs::path& index) {
  const auto weight_map = Config::read(index).get<Config>("weight_map");
  std::map<std::string, std::string> shards;
  for (const auto& [tensor, value] : weight_map.json().get_ref<const Json::object_t&>()) {
    const auto* shard = value.get_ptr<const std::string*>();
    if (shard == nullptr) weight_map.reject(tensor, "must be the name of a file");
    if (!stays_inside(*shard)) weight_map.reject(tensor, fmt::format("names {}, outside the folder", *shard));
    // In one spelling, or a file would be read once for each.
    shards.emplace(tensor, fs::path(*shard).lexically_normal());
  }
  if (shards.empty()) throw Error("{} names no shards; download it again", index.string());
  return shards;
}

std::set<std::string> find_weight_files(const fs::path& folder, const FileNames& names) {
  const std::optional<std::string> weights = find_weights(names);
  if (!weights) return {};
  std::set<std::string> files = {*weights};
  if (is_index(*weights)) {
    for (const auto& [tensor, shard] : read_index(folder / *weights)) files.insert(shard);
  }
  return files;
}

std::string explain_no_weights(const FileNames& names, std::string_view place) {
  const auto first = [&](auto matches) -> std::optional<std::string> {
    const auto found = std::ranges::find_if(names, matches);
    return found == names.end() ? std::nullopt : std::optional(*found);
  };
  if (const auto name = first([](const auto& n) { return n.ends_with(kSafetensors); })) {
    const size_t number = name->find("-0");
    if (number == std::string::npos) {
      return fmt::format("{} has {} but no model.safetensors; use a release in the transformers format",
                         place, *name);
    }
    return fmt::format("{} has the shard {} but not its index; download {}{}", place, *name,
                       name->substr(0, number), kIndex);
  }
  if (const auto name = first(is_pickle)) {
    return fmt::format(
        "{} has only PyTorch pickles such as {}; save the model as safetensors with transformers' "
        "save_pretrained()",
        place, *name);
  }
  if (const auto name = first([](const auto& n) { return n.ends_with(".gguf"); })) {
    return fmt::format("{} has only GGUF files such as {}; give the file of a language model", place, *name);
  }
  return fmt::format(
      "{} has no model.safetensors or model.safetensors.index.json; download the weights, or pass "
      "--load-format dummy to run without them",
      place);
}

}  // namespace moraine
