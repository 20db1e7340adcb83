#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

// Which files of a checkpoint hold what. The same rules pick from a folder and from a hub's listing.
namespace moraine {

using FileNames = std::vector<std::string>;

inline constexpr std::string_view kModelOptConfig = "hf_quant_config.json";
inline constexpr std::string_view kGptqConfig = "quantize_config.json";
inline constexpr std::string_view kSentenceModules = "modules.json";
inline constexpr std::string_view kSentenceSettings = "config_sentence_transformers.json";
inline constexpr std::string_view kAdapterConfig = "adapter_config.json";
inline constexpr std::string_view kAdapterWeights = "adapter_model.safetensors";

// Sorted. Links count even if they lead nowhere, so that opening them says what is wrong.
FileNames list_folder(const std::filesystem::path& folder);

// Whether a relative path names something inside the folder that it is joined to.
bool stays_inside(std::string_view path);

// Whether the file holds or lists weights, in any format.
bool is_weight_file(std::string_view name);

// The one safetensors file that holds the weights, or else the index of their shards.
std::optional<std::string> find_weights(const FileNames& names);

// ModelSlim's table of each tensor's type.
std::optional<std::string> find_description(const FileNames& names);

bool is_index(std::string_view name);

// "sentence_bert_config.json", which early releases named after the family.
bool is_sentence_transformer_config(std::string_view name);

// Those among `names` that sentence-transformers adds to a model, with modules.json last. None without that.
FileNames find_sentence_files(const FileNames& names);

// The shard of each tensor.
std::map<std::string, std::string> read_index(const std::filesystem::path& index);

// What find_weights() finds among the `names` of a folder, and the shards that it lists if it is an index.
std::set<std::string> find_weight_files(const std::filesystem::path& folder, const FileNames& names);

// Why find_weights() found nothing in `place`, and what to do.
std::string explain_no_weights(const FileNames& names, std::string_view place);

}  // namespace moraine
