#include "cli/parsing/flag_file.h"

#include <yaml.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <memory>
#include <span>

#include "base/file.h"
#include "base/json.h"
#include "cli/parsing/problems.h"

namespace moraine::cli {
namespace {

std::string scalar_text(const yaml_node_t& node) {
  return {reinterpret_cast<const char*>(node.data.scalar.value), node.data.scalar.length};
}

bool is_unquoted(const yaml_node_t& node) {
  return node.type == YAML_SCALAR_NODE && node.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
}

template <typename Number>
std::optional<Number> whole_text_as(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

// What a word without quotes stands for.
Json resolve_word(const std::string& word) {
  constexpr auto kNulls = std::to_array<std::string_view>({"", "~", "null", "Null", "NULL"});
  if (std::ranges::count(kNulls, word) > 0) return nullptr;
  if (const std::optional<bool> truth = parse_truth(word)) return *truth;
  std::string digits = word;
  if (!word.starts_with('_')) std::erase(digits, '_');
  if (const auto integer = whole_text_as<int64_t>(digits)) return *integer;
  if (const auto number = whole_text_as<double>(digits); number && std::isfinite(*number)) return *number;
  return word;
}

class YamlDocument {
 public:
  // The next of those that the parser has. It has no root if there is none.
  YamlDocument(yaml_parser_t& parser, std::string file) : file_(std::move(file)) {
    if (yaml_parser_load(&parser, &document_) != 0) return;
    if (parser.error == YAML_READER_ERROR) throw UsageError("{} is not text: {}", file_, parser.problem);
    throw UsageError("line {} of {} is not YAML: {}", parser.problem_mark.line + 1, file_,
                     parser.problem != nullptr ? parser.problem : "it is too large");
  }
  ~YamlDocument() { yaml_document_delete(&document_); }
  YamlDocument(const YamlDocument&) = delete;
  YamlDocument& operator=(const YamlDocument&) = delete;

  bool is_empty() {
    const yaml_node_t* root = yaml_document_get_root_node(&document_);
    return root == nullptr || (is_unquoted(*root) && scalar_text(*root).empty());
  }

  std::vector<FlagSetting> settings() {
    if (is_empty()) return {};
    return settings_of(*yaml_document_get_root_node(&document_), /*may_have_models=*/true);
  }

 private:
  std::vector<FlagSetting> settings_of(const yaml_node_t& mapping, bool may_have_models) {
    if (mapping.type != YAML_MAPPING_NODE) {
      reject(mapping, "must be a flag and its value, such as `port: 8000`");
    }
    std::vector<FlagSetting> settings;
    for (const yaml_node_pair_t& pair : pairs_of(mapping)) {
      const yaml_node_t& value = node(pair.value);
      FlagSetting setting{key_of(pair), line_of(node(pair.key))};
      if (may_have_models && setting.name == kModelsKey) {
        setting.models = models_of(value);
      } else if (!is_unquoted(value) || !scalar_text(value).empty()) {
        if (to_json(value).is_null()) continue;
        setting.value = to_argument(value);
        if (value.type != YAML_SEQUENCE_NODE) setting.items = {*setting.value};
        for (const int item : items_of(value)) setting.items.push_back(to_argument(node(item)));
      }
      settings.push_back(std::move(setting));
    }
    return settings;
  }

  std::vector<std::vector<FlagSetting>> models_of(const yaml_node_t& list) {
    if (items_of(list).empty()) reject(list, "must be a list of models, each such as `- model: owner/name`");
    to_json(list);  // for its limits
    std::vector<std::vector<FlagSetting>> models;
    for (const int item : items_of(list)) {
      const yaml_node_t& model = node(item);
      models.push_back(model.type == YAML_SCALAR_NODE
                           ? std::vector<FlagSetting>{{"model", line_of(model), scalar_text(model)}}
                           : settings_of(model, /*may_have_models=*/false));
    }
    return models;
  }

  static int line_of(const yaml_node_t& any) { return static_cast<int>(any.start_mark.line + 1); }

  static std::span<const yaml_node_pair_t> pairs_of(const yaml_node_t& mapping) {
    return {mapping.data.mapping.pairs.start, mapping.data.mapping.pairs.top};
  }

  static std::span<const yaml_node_item_t> items_of(const yaml_node_t& any) {
    if (any.type != YAML_SEQUENCE_NODE) return {};
    return {any.data.sequence.items.start, any.data.sequence.items.top};
  }

  const yaml_node_t& node(int index) { return *yaml_document_get_node(&document_, index); }

  [[noreturn]] void reject(const yaml_node_t& place, std::string_view complaint) const {
    throw UsageError("line {} of {} {}", line_of(place), file_, complaint);
  }

  std::string key_of(const yaml_node_pair_t& pair) {
    const yaml_node_t& key = node(pair.key);
    if (key.type != YAML_SCALAR_NODE) reject(key, "has a key that is no word");
    if (scalar_text(key) == "<<") reject(key, "merges another mapping; write its keys out");
    return scalar_text(key);
  }

  // A word stays as it is written, since it may be a name that only looks like a number.
  std::string to_argument(const yaml_node_t& value) {
    const Json json = to_json(value);
    if (value.type != YAML_SCALAR_NODE) return to_text(json);
    const std::string text = scalar_text(value);
    return json.is_number_integer() && text.find('_') != text.npos ? to_text(json) : text;
  }

  // Through aliases a small file can hold itself, or stand for any amount.
  Json to_json(const yaml_node_t& value, int depth = 0) {
    constexpr size_t kMaxBytes = 2 << 20;
    num_bytes_ += sizeof(Json) + (value.type == YAML_SCALAR_NODE ? value.data.scalar.length : 0);
    if (depth > kMaxJsonDepth || num_bytes_ > kMaxBytes) reject(value, "nests too deeply, or is too large");
    if (value.type == YAML_SCALAR_NODE) {
      return is_unquoted(value) ? resolve_word(scalar_text(value)) : Json(scalar_text(value));
    }
    Json json = value.type == YAML_MAPPING_NODE ? Json::object() : Json::array();
    for (const int item : items_of(value)) json.push_back(to_json(node(item), depth + 1));
    if (json.is_array()) return json;
    for (const yaml_node_pair_t& pair : pairs_of(value)) {
      json[key_of(pair)] = to_json(node(pair.value), depth + 1);
    }
    return json;
  }

  std::string file_;
  yaml_document_t document_{};
  size_t num_bytes_ = 0;
};

}  // namespace

std::vector<FlagSetting> read_flag_file(const std::filesystem::path& path) {
  const std::string text = read_text(path);
  yaml_parser_t parser;
  if (yaml_parser_initialize(&parser) == 0) throw std::bad_alloc();
  const std::unique_ptr<yaml_parser_t, void (*)(yaml_parser_t*)> owner(&parser, yaml_parser_delete);
  yaml_parser_set_input_string(&parser, reinterpret_cast<const unsigned char*>(text.data()), text.size());

  std::vector<FlagSetting> settings = YamlDocument(parser, path).settings();
  if (!YamlDocument(parser, path).is_empty()) {
    throw UsageError("{} has more than one document; remove the `---` between them", path.string());
  }
  return settings;
}

std::optional<bool> parse_truth(std::string_view text) {
  constexpr auto kSpellings =
      std::to_array<std::string_view>({"true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON",  //
                                       "false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF"});
  const auto* found = std::ranges::find(kSpellings, text);
  if (found == kSpellings.end()) return std::nullopt;
  return found < kSpellings.begin() + kSpellings.size() / 2;
}

}  // namespace moraine::cli
