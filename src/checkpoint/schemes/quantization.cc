#include "checkpoint/schemes/quantization.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <ranges>

#include "base/error.h"
#include "checkpoint/file_names.h"

namespace moraine::schemes {
namespace {

using Method = std::unique_ptr<Quantization> (*)(const Config&, const Config&, TensorTable&);

Method find_method(const Config& config) {
  static const std::map<std::string, Method> methods = {
      {"ascend", modelslim}, {"awq", awq},   {"compressed-tensors", compressed_tensors},
      {"fp8", block_fp8},    {"gptq", gptq}, {"modelopt", modelopt},
      {"mxfp4", mxfp4},
  };
  // A ModelSlim description that is embedded in config.json names no method, nor did early ModelOpt, and
  // early compressed-tensors had several names.
  const char* unnamed = config.has("config_groups") ? "sparseml" : "ascend";
  auto name = config.get<std::string>("quant_method", config.has("quant_algo") ? "modelopt" : unnamed);
  if (name.starts_with("modelopt_")) name = "modelopt";
  if (name == "sparseml" || name == "compressed_tensors") name = "compressed-tensors";
  if (const auto method = methods.find(name); method != methods.end()) return method->second;
  config.reject("quant_method", fmt::format("is \"{}\", which is not supported; use a float release of the "
                                            "model, or one made for {}",
                                            name, fmt::join(std::views::keys(methods), ", ")));
}

// MindIE's configs say "quantize": "w8a8", which is all there is to go by without the other files.
std::optional<Config> summary_as_description(const Config& config) {
  std::optional<std::string> type = config.find<std::string>("quantize");
  if (!type) return std::nullopt;
  for (char& c : *type) {
    if (std::isalnum(static_cast<unsigned char>(c)) == 0 && c != '_') config.reject("quantize", "is no type");
    c = static_cast<char>(std::toupper(c));
  }
  return Config::parse(fmt::format(R"({{"model_quant_type": "{}"}})", *type), "config.json");
}

std::unique_ptr<Quantization> detect(const Checkpoint& checkpoint, TensorTable& table) {
  const FileNames names = list_folder(checkpoint.folder);
  // A description outranks the config, which may still be that of the model before quantising.
  if (const auto name = find_description(names)) {
    return modelslim(Config::read(checkpoint.folder / *name), checkpoint.config, table);
  }
  if (!table.is_listed()) {
    if (const auto summary = summary_as_description(checkpoint.config)) {
      return modelslim(*summary, checkpoint.config, table);
    }
  }
  if (const auto config = find_quantization_config(checkpoint.config)) {
    return find_method(*config)(*config, checkpoint.config, table);
  }
  // Some writers leave config.json as it was.
  if (std::ranges::binary_search(names, kModelOptConfig)) {
    return modelopt(Config::read(checkpoint.folder / kModelOptConfig).get<Config>("quantization"),
                    checkpoint.config, table);
  }
  if (std::ranges::binary_search(names, kGptqConfig)) {
    const Config config = Config::read(checkpoint.folder / kGptqConfig);
    return (config.has("quant_method") ? find_method(config) : gptq)(config, checkpoint.config, table);
  }
  if (table.is_listed() && find_weights(names)->starts_with("quant_model")) {
    throw Error("{} has ModelSlim weights but no quant_model_description.json; copy it from the same export",
                checkpoint.name);
  }
  return std::make_unique<Quantization>();
}

}  // namespace

std::optional<Config> find_quantization_config(const Config& config) {
  for (const char* key : {"quantization_config", "text_config", "compression_config"}) {
    std::optional<Config> part = config.find<Config>(key);
    if (!part || part->keys().empty()) continue;
    if (auto nested = find_quantization_config(*part)) return nested;
    // A compression_config without groups is about sparsity alone, and then the tensors tell.
    if (key == std::string_view("quantization_config") || part->has("config_groups")) return part;
  }
  return std::nullopt;
}

ModuleList float_modules(const Config& config) {
  return ModuleList(
      config.get("modules_to_not_convert", config.get<std::vector<std::string>>("ignored_layers", {})));
}

int stated_group_size(const Config& config, int otherwise) {
  if (!config.has("group_size")) return otherwise;
  return config.get<int>("group_size") == -1 ? 0 : config.size("group_size");
}

std::unique_ptr<Quantization> detect_quantization(const Checkpoint& checkpoint, TensorTable& table) {
  try {
    return detect(checkpoint, table);
  } catch (const Error& error) {
    table.abandon(error.what());
    return std::make_unique<Quantization>();
  }
}

}  // namespace moraine::schemes
