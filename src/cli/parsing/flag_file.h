#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The YAML file of --config, which maps the names of flags to their values.
namespace moraine::cli {

// Its value is a list of models, each a mapping of flags or just a name.
inline constexpr std::string_view kModelsKey = "models";

struct FlagSetting {
  std::string name;
  int line = 0;
  std::optional<std::string> value;  // a list or a mapping as JSON; nothing if the line ends at its colon
  std::vector<std::string> items;    // of a list; otherwise just the value
  std::vector<std::vector<FlagSetting>> models;  // of kModelsKey
};

// In the file's order, and without those that are null. No error repeats the file's text, which may be a key.
std::vector<FlagSetting> read_flag_file(const std::filesystem::path& path);

// As YAML 1.1 spells them, which vLLM reads: true, yes and on, or false, no and off.
std::optional<bool> parse_truth(std::string_view text);

}  // namespace moraine::cli
