#include "text/tokenizer/tokenizer_config.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <string_view>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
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

void refuse_other_rules(const Settings& settings) {
  for (const std::string_view key :
       {"split_special_tokens", "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"}) {
    if (settings.flag(key).value_or(false)) throw Error("{}: {} is not supported", settings.source, key);
  }
  for (const std::string_view key : {"fast_tokenizer_files", "post_processor"}) {
    if (const Json* value = settings.find(key); value != nullptr && !value->empty()) {
      throw Error("{}: {} is not supported; remove it to run tokenizer.json as it is", settings.source, key);
    }
  }
}

// auto_map has a pair of classes: one in Python alone, and one that runs tokenizer.json.
std::string read_python_class(const Settings& settings) {
  const Json* classes = settings.find("auto_map");
  if (classes != nullptr && classes->contains("AutoTokenizer")) classes = &classes->at("AutoTokenizer");
  const bool is_alone = classes != nullptr && classes->is_array() && classes->size() == 2 &&
                        classes->front().is_string() && classes->back().is_null();
  return is_alone ? classes->front().get<std::string>() : "";
}

// A warning of transformers has had the flag set for many other models, for which transformers disregards it.
bool wants_mistral_regex(const Settings& settings, std::string_view model_type) {
  if (!settings.flag("fix_mistral_regex").value_or(false)) return false;
  constexpr auto kTypes =
      std::to_array<std::string_view>({"", "mistral", "mistral3", "ministral", "pixtral", "voxtral"});
  return std::ranges::count(kTypes, model_type) > 0;
}

// Whether AutoTokenizer takes the class `name`, or its fast twin.
bool has_class(const Settings& settings, const std::string& name, bool is_usual_for_model) {
  const std::string named = settings.text("tokenizer_class");
  return named.empty() ? is_usual_for_model : named == name || named == name + "Fast";
}

// Gives `settings` the class's own names for the special tokens that it does not name.
BertSettings read_bert_settings(Settings& settings, const Settings& overrides) {
  const auto token = [&](const char* name, const char* usual) {
    if (settings.find(name) == nullptr) settings.values[name] = usual;
    const Settings& source = overrides.find(name) != nullptr ? overrides : settings;
    return source.token(name, *source.find(name), true).content;
  };
  token("pad_token", "[PAD]");
  token("mask_token", "[MASK]");
  return {{.handle_chinese_chars = settings.flag("tokenize_chinese_chars").value_or(true),
           .strip_accents = settings.flag("strip_accents"),
           .lowercase = settings.flag("do_lower_case").value_or(true)},
          token("unk_token", "[UNK]"),
          token("cls_token", "[CLS]"),
          token("sep_token", "[SEP]")};
}

void read_standard_tokens(const Settings& settings, const Settings& overrides, TokenizerConfig& config) {
  for (const std::string_view name : kStandardNames) {
    const Settings& source = overrides.values.contains(std::string(name)) ? overrides : settings;
    if (!source.values.contains(std::string(name))) continue;
    const Json* value = source.find(name);
    const AddedToken token = value ? source.token(name, *value, true) : AddedToken();
    if (name == "bos_token") config.bos.content = token.content;
    if (name == "eos_token") config.eos.content = token.content;
    if (!token.content.empty()) config.named_special_tokens.push_back(token);
  }
}

// Those that a model names for itself, such as image_token, and those without a name.
void read_other_tokens(const Settings& settings, TokenizerConfig& config) {
  for (const auto& [key, value] : settings.values.get_ref<const Json::object_t&>()) {
    const bool is_standard = std::ranges::find(kStandardNames, key) != kStandardNames.end();
    if (key.ends_with("_token") && !is_standard && (value.is_string() || value.contains("content"))) {
      config.named_special_tokens.push_back(settings.token(key, value, true));
    }
  }
  for (const std::string_view key :
       {"model_specific_special_tokens", "extra_special_tokens", "additional_special_tokens"}) {
    const Json* tokens = settings.find(key);
    if (tokens == nullptr) continue;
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

TokenizerConfig read_tokenizer_config(const std::filesystem::path& folder) {
  Settings settings = Settings::read(folder / "tokenizer_config.json");
  const std::string model_type = Settings::read(folder / "config.json").text("model_type");
  refuse_other_rules(settings);
  if (settings.flag("sanitize_control_tokens").value_or(false)) {
    log_warning(
        "{}: sanitize_control_tokens is not supported, so a special token that a message spells out counts "
        "as one",
        settings.source);
  }
  TokenizerConfig config{
      .bos = {.is_added = settings.flag("add_bos_token")},
      .eos = {.is_added = settings.flag("add_eos_token")},
      .add_prefix_space = settings.flag("add_prefix_space"),
      .fix_mistral_regex = wants_mistral_regex(settings, model_type),
      .is_xlm_roberta = has_class(settings, "XLMRobertaTokenizer", model_type == "xlm-roberta"),
      .lowercases_first =
          Settings::read(folder / "sentence_bert_config.json").flag("do_lower_case").value_or(false),
      .python_class = read_python_class(settings)};

  const Json* decoder = settings.find("added_tokens_decoder");
  const Settings map =
      decoder ? Settings{Json::object()} : Settings::read(folder / "special_tokens_map.json");
  if (has_class(settings, "BertTokenizer", model_type == "bert")) {
    config.bert = read_bert_settings(settings, map);
  }
  read_standard_tokens(settings, map, config);
  read_other_tokens(settings, config);
  read_other_tokens(map, config);
  if (decoder) {
    config.added_tokens_decoder = read_added_tokens_decoder(settings, *decoder);
  } else {
    config.added_tokens_file = read_added_tokens_file(Settings::read(folder / "added_tokens.json"), config);
  }
  return config;
}

}  // namespace moraine::tokenization
