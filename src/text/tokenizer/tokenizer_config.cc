#include "text/tokenizer/tokenizer_config.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <string_view>

#include "base/error.h"
#include "base/json.h"
#include "base/model_file.h"

namespace moraine::tokenization {
namespace {

// In the order in which they take ids, if the vocabulary lacks them.
constexpr std::array<std::string_view, 7> kStandardNames = {
    "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"};

// A JSON object that can say where it is from. Null reads as absent.
struct Settings {
  Json values;
  std::string source;

  static Settings read(const std::filesystem::path& path) {
    return {read_object_if_any(path), path.string()};
  }

  [[noreturn]] void fail(std::string_view key, std::string_view expected, const Json& value) const {
    throw Error("{}: {:.100} must be {}, not {:.100}", source, key, expected, to_text(value));
  }

  const Json* find(std::string_view key) const {
    const auto found = values.find(std::string(key));
    return found == values.end() || found->is_null() ? nullptr : &*found;
  }

  std::optional<bool> flag(std::string_view key) const {
    const Json* value = find(key);
    if (value && !value->is_boolean()) fail(key, "true or false", *value);
    return value ? std::optional(value->get<bool>()) : std::nullopt;
  }

  std::string text(std::string_view key) const {
    const Json* value = find(key);
    if (value && !value->is_string()) fail(key, "a string", *value);
    return value ? value->get<std::string>() : "";
  }

  // `value`, which stands under `key`, is a token's text or an object that describes it.
  AddedToken token(std::string_view key, const Json& value, bool special) const {
    if (value.is_string()) return {.content = value.get<std::string>(), .special = special};
    if (!value.contains("content")) fail(key, "a token", value);
    const Settings fields{value, fmt::format("{}: {}", source, key)};
    AddedToken token{.content = fields.text("content")};
    token.special = special || fields.flag("special").value_or(false);
    token.normalized = fields.flag("normalized").value_or(!token.special);
    token.single_word = fields.flag("single_word").value_or(false);
    token.lstrip = fields.flag("lstrip").value_or(false);
    token.rstrip = fields.flag("rstrip").value_or(false);
    return token;
  }
};

// As AutoTokenizer chooses, for the families that moraine runs.
TokenizerClass choose_class(const Settings& settings, const Settings& model) {
  const std::string model_type = model.text("model_type");
  std::string name = settings.text("tokenizer_class");
  if (name.empty()) name = model.text("tokenizer_class");
  if (name.ends_with("Fast")) name.resize(name.size() - 4);

  if (model_type.starts_with("qwen")) {
    // Checkpoints of type qwen2 often name the wrong class, so it is not believed.
    if (name.empty() || model_type == "qwen2") {
      return model_type.starts_with("qwen3_5") ? TokenizerClass::qwen3_5 : TokenizerClass::qwen2;
    }
  } else if (!model_type.empty() && model_type != "llama") {
    return TokenizerClass::generic;  // Mixtral, Granite, DeepSeek and GLM, whatever they name
  }
  if (name == "GPT2Tokenizer") return TokenizerClass::gpt2;
  if (name == "LlamaTokenizer") return TokenizerClass::llama;
  if (name == "Qwen2Tokenizer") return TokenizerClass::qwen2;
  if (name == "Qwen3_5Tokenizer") return TokenizerClass::qwen3_5;
  return TokenizerClass::generic;
}

std::string_view default_token(TokenizerClass tokenizer_class, std::string_view name) {
  switch (tokenizer_class) {
    case TokenizerClass::generic: return "";
    case TokenizerClass::llama:
      if (name == "bos_token") return "<s>";
      if (name == "eos_token") return "</s>";
      return name == "unk_token" ? "<unk>" : "";
    default:
      const std::string_view third = tokenizer_class == TokenizerClass::gpt2 ? "bos_token" : "pad_token";
      return name == "eos_token" || name == "unk_token" || name == third ? "<|endoftext|>" : "";
  }
}

void read_standard_tokens(const Settings& settings, const Settings& overrides, TokenizerConfig& config) {
  for (const std::string_view name : kStandardNames) {
    const Settings& source = overrides.values.contains(std::string(name)) ? overrides : settings;
    AddedToken token{.special = true};
    if (const Json* value = source.find(name)) {
      token = source.token(name, *value, true);
    } else if (!source.values.contains(std::string(name))) {
      token.content = default_token(config.tokenizer_class, name);
    }
    if (token.content.empty()) continue;
    if (name == "eos_token") config.eos_token = token.content;
    config.named_special_tokens.push_back(token);
  }
}

// Those that a model names for itself, such as image_token, and those without a name.
void read_other_tokens(const Settings& settings, bool reads_additional, TokenizerConfig& config) {
  for (const auto& [key, value] : settings.values.get_ref<const Json::object_t&>()) {
    const bool is_standard = std::ranges::find(kStandardNames, key) != kStandardNames.end();
    if (key.ends_with("_token") && !is_standard && (value.is_string() || value.contains("content"))) {
      config.named_special_tokens.push_back(settings.token(key, value, true));
    }
  }
  const bool additional = reads_additional && !settings.values.contains("extra_special_tokens");
  const std::string_view key = additional ? "additional_special_tokens" : "extra_special_tokens";
  if (const Json* tokens = settings.find(key)) {
    auto& list = tokens->is_object() ? config.named_special_tokens : config.extra_special_tokens;
    for (const Json& token : *tokens) list.push_back(settings.token(key, token, true));
  }
}

AddedTokens read_added_tokens_decoder(const Settings& settings, const Json& decoder) {
  constexpr std::string_view kKey = "added_tokens_decoder";
  if (!decoder.is_object()) settings.fail(kKey, "an object", decoder);
  AddedTokens tokens;
  for (const auto& [key, value] : decoder.get_ref<const Json::object_t&>()) {
    Token id = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (error != std::errc() || *end != '\0') settings.fail(kKey, "keyed by token ids", key);
    tokens[id] = settings.token(kKey, value, false);
  }
  return tokens;
}

AddedTokens read_added_tokens_file(const Settings& file, const TokenizerConfig& config) {
  std::set<std::string> specials = contents_of(config.named_special_tokens);
  specials.merge(contents_of(config.extra_special_tokens));
  AddedTokens tokens;
  for (const auto& [content, id] : file.values.get_ref<const Json::object_t&>()) {
    if (!id.is_number_unsigned()) file.fail(content, "a token id", id);
    const bool special = specials.contains(content);
    tokens[id.get<Token>()] = {.content = content, .special = special, .normalized = !special};
  }
  return tokens;
}

}  // namespace

TokenizerConfig read_tokenizer_config(const std::filesystem::path& folder, bool byte_level) {
  const Settings settings = Settings::read(folder / "tokenizer_config.json");
  for (const std::string_view key :
       {"split_special_tokens", "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"}) {
    if (settings.flag(key).value_or(false)) throw Error("{}: {} is not supported", settings.source, key);
  }

  TokenizerConfig config;
  config.tokenizer_class = choose_class(settings, Settings::read(folder / "config.json"));
  // A class made for the other kind of vocabulary would drop every space. transformers avoids that with a
  // list of repository names, such as DeepSeek's Llama models, which a folder does not have.
  if ((config.tokenizer_class == TokenizerClass::llama) == byte_level) {
    config.tokenizer_class = TokenizerClass::generic;
  }
  config.add_prefix_space = settings.flag("add_prefix_space");
  config.legacy = settings.flag("legacy").value_or(false);

  const Json* decoder = settings.find("added_tokens_decoder");
  const Settings map =
      decoder ? Settings{Json::object()} : Settings::read(folder / "special_tokens_map.json");
  read_standard_tokens(settings, map, config);
  read_other_tokens(settings, true, config);
  read_other_tokens(map, config.extra_special_tokens.empty(), config);
  if (decoder) {
    config.added_tokens_decoder = read_added_tokens_decoder(settings, *decoder);
  } else {
    config.added_tokens_file = read_added_tokens_file(Settings::read(folder / "added_tokens.json"), config);
  }
  return config;
}

}  // namespace moraine::tokenization
