#include "text/model_settings.h"

#include <string_view>
#include <utility>
#include <vector>

#include "base/gguf.h"
#include "base/json.h"
#include "base/model_file.h"
#include "text/tokenizer/gguf_tokenizer.h"
#include "text/tokenizer/utf8.h"

namespace moraine {
namespace {

std::string_view checked_text(const GgufFile& file, std::string_view key, std::string_view text) {
  if (tokenization::valid_utf8_bytes(text) < text.size()) file.reject(key, "is not UTF-8");
  return text;
}

Json gguf_templates(const GgufFile& file) {
  Json templates = Json::array();
  for (const auto& [name, key] : {std::pair("default", "tokenizer.chat_template"),
                                  std::pair("tool_use", "tokenizer.chat_template.tool_use")}) {
    const auto source = checked_text(file, key, file.get<std::string_view>(key, ""));
    if (!source.empty()) templates.push_back({{"name", name}, {"template", source}});
  }
  return templates.size() == 1 && templates[0]["name"] == "default" ? templates[0]["template"] : templates;
}

}  // namespace

Json read_tokenizer_settings(const std::filesystem::path& model) {
  if (!is_gguf_file(model)) return read_object_if_any(model / "tokenizer_config.json");
  const GgufFile file(model);
  constexpr std::string_view kTokens = "tokenizer.ggml.tokens";
  const auto pieces = file.get<std::vector<std::string_view>>(kTokens, {});
  Json settings = Json::object();
  for (const auto& [name, role] : {std::pair("bos_token", "bos"), std::pair("eos_token", "eos"),
                                   std::pair("unk_token", "unknown"), std::pair("sep_token", "seperator"),
                                   std::pair("pad_token", "padding"), std::pair("mask_token", "mask")}) {
    const std::optional<Token> token = tokenization::find_gguf_token(file, role);
    if (token) settings[name] = checked_text(file, kTokens, pieces[*token]);
  }
  if (Json templates = gguf_templates(file); !templates.empty()) {
    settings["chat_template"] = std::move(templates);
  }
  return settings;
}

Json read_family_settings(const std::filesystem::path& model) {
  if (!is_gguf_file(model)) return read_object_if_any(model / "config.json");
  const GgufFile file(model);
  const auto architecture = file.get<std::string_view>("general.architecture", "");
  for (const auto& [name, model_type] :
       {std::pair("deepseek32", "deepseek_v32"), std::pair("deepseek4", "deepseek_v4"),
        std::pair("qwen4exp", "qwen4")}) {
    if (architecture == name) return {{"model_type", model_type}};
  }
  return Json::object();
}

}  // namespace moraine
