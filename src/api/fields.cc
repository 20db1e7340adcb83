#include "api/fields.h"

#include <charconv>
#include <cmath>

#include "api/reply.h"
#include "api/request_limits.h"
#include "base/json.h"

namespace moraine {
namespace {

std::string describe(const Json& value) {
  if (value.is_array()) return "a list";
  if (value.is_object()) return "an object";
  return fmt::format("{:.80}", to_text(value));
}

// Clients whose only number is a double write 5.0 for 5.
std::optional<int> integer_between(const Json& value, int min, int max) {
  if (!value.is_number()) return std::nullopt;
  const auto number = value.get<double>();
  if (number != std::floor(number) || number < min || number > max) return std::nullopt;
  return static_cast<int>(number);
}

template <typename T>
std::string describe_range(std::string_view kind, T min, T max) {
  if (max == std::numeric_limits<T>::max()) return fmt::format("{} of at least {}", kind, min);
  return fmt::format("{} from {} to {}", kind, min, max);
}

std::string describe_tokens(int vocab_size) { return describe_range("token ids", 0, vocab_size - 1); }

}  // namespace

Fields::Fields(const Json& object, std::string path) : object_(&object), path_(std::move(path)) {
  if (!object.is_object()) throw Error("a request must be a JSON object, not {}", describe(object));
}

Fields Fields::with(Aliases aliases) const {
  Fields fields = *this;
  fields.aliases_ = std::make_shared<Aliases>(std::move(aliases));
  return fields;
}

const Fields::Alias* Fields::alias_of(std::string_view key) const {
  if (!aliases_) return nullptr;
  const auto found = aliases_->find(key);
  return found == aliases_->end() ? nullptr : &found->second;
}

const Json* Fields::find(std::string_view key) const {
  if (const Alias* alias = alias_of(key)) return alias->value;
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

bool Fields::differs(std::string_view key, std::string_view usual) const {
  const Json* value = find(key);
  return value != nullptr && *value != parse_json(usual, key);
}

std::optional<bool> Fields::boolean(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_boolean()) reject(key, "true or false", *value);
  return value->get<bool>();
}

std::optional<std::string> Fields::string(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_string()) reject(key, "a string", *value);
  return value->get<std::string>();
}

std::optional<Fields> Fields::object(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_object()) reject(key, "an object", *value);
  return Fields(*value, path_of(key));
}

std::vector<Fields> Fields::children(std::string_view key) const {
  const Json* list = find(key);
  if (list == nullptr) return {};
  if (!list->is_array()) reject(key, "a list", *list);
  if (list->size() > kMaxListSize) reject(key, fmt::format("may hold at most {} entries", kMaxListSize));
  std::vector<Fields> objects;
  objects.reserve(list->size());
  for (const Json& entry : *list) {
    const std::string place = fmt::format("{}[{}]", key, objects.size());
    if (!entry.is_object()) reject(place, "an object", entry);
    objects.emplace_back(entry, path_of(place));
  }
  return objects;
}

Fields Fields::required_object(std::string_view key) const {
  if (!has(key)) reject(key, "is required");
  return *object(key);
}

std::string Fields::required_string(std::string_view key) const {
  if (!has(key)) reject(key, "is required");
  return *string(key);
}

const std::string* Fields::plain_text(std::string_view key) const {
  const Json* value = find(key);
  if (value != nullptr && !value->is_string() && !value->is_array()) {
    reject(key, "a string or a list", *value);
  }
  return value == nullptr ? nullptr : value->get_ptr<const std::string*>();
}

std::optional<int> Fields::integer(std::string_view key, int min, int max) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  const std::optional<int> integer = integer_between(*value, min, max);
  if (!integer) reject(key, fmt::format("an integer from {} to {}", min, max), *value);
  return integer;
}

std::optional<uint64_t> Fields::bits(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (value->is_number_integer()) return value->get<uint64_t>();
  using Limits = std::numeric_limits<int>;
  if (const std::optional<int> integer = integer_between(*value, Limits::min(), Limits::max())) {
    return integer;
  }
  reject(key, "an integer of 64 bits", *value);
}

std::optional<float> Fields::number(std::string_view key, float min, float max) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number() || value->get<double>() < min || value->get<double>() > max) {
    reject(key, describe_range("a number", min, max), *value);
  }
  return value->get<float>();
}

std::vector<std::string> Fields::strings(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  constexpr std::string_view kExpected = "a string or a list of strings";
  if (value->is_object()) reject(key, kExpected, *value);
  std::vector<std::string> strings;
  for (const Json& item : *value) {  // a lone value iterates over itself
    if (!item.is_string()) reject(key, kExpected, item);
    strings.push_back(item.get<std::string>());
  }
  return strings;
}

std::vector<Token> Fields::tokens(std::string_view key, int vocab_size) const {
  const Json* value = find(key);
  return value == nullptr ? std::vector<Token>() : tokens_in(*value, key, vocab_size);
}

std::vector<Token> Fields::tokens_in(const Json& list, std::string_view key, int vocab_size) const {
  if (!list.is_array()) reject(key, "a list of token ids", list);
  std::vector<Token> tokens;
  tokens.reserve(list.size());
  for (const Json& item : list) {
    const std::optional<int> token = integer_between(item, 0, vocab_size - 1);
    if (!token) reject(key, "made of " + describe_tokens(vocab_size), item);
    tokens.push_back(*token);
  }
  return tokens;
}

std::vector<std::pair<Token, double>> Fields::numbers_by_token(std::string_view key, int vocab_size) const {
  const std::optional<Fields> map = object(key);
  if (!map) return {};
  std::vector<std::pair<Token, double>> numbers;
  for (const auto& [id, number] : map->object_->get_ref<const Json::object_t&>()) {
    Token token = -1;
    const char* end = id.data() + id.size();
    if (std::from_chars(id.data(), end, token).ptr != end || token < 0 || token >= vocab_size) {
      reject(key, "keyed by " + describe_tokens(vocab_size), id);
    }
    if (!number.is_number()) reject(key, "made of numbers", number);
    numbers.emplace_back(token, number.get<double>());
  }
  return numbers;
}

void Fields::reject(std::string_view key, std::string_view complaint) const {
  const std::string name = path_of(key);
  throw RequestError({.message = fmt::format("\"{}\" {}", name, complaint), .param = name});
}

void Fields::reject(std::string_view key, std::string_view expected, const Json& value) const {
  reject(key, fmt::format("must be {}, not {}", expected, describe(value)));
}

std::string Fields::path_of(std::string_view key) const {
  if (const Alias* alias = alias_of(key)) return alias->path;
  return path_.empty() ? std::string(key) : fmt::format("{}.{}", path_, key);
}

}  // namespace moraine
