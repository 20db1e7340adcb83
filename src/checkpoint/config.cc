#include "checkpoint/config.h"

#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/json.h"

namespace moraine {
namespace {

template <typename T>
constexpr const char* kExpected = nullptr;
template <>
constexpr const char* kExpected<bool> = "true or false";
template <>
constexpr const char* kExpected<int> = "a 32-bit integer";
template <>
constexpr const char* kExpected<double> = "a finite number";
template <>
constexpr const char* kExpected<std::string> = "a string";
template <>
constexpr const char* kExpected<std::vector<int>> = "a list of integers";
template <>
constexpr const char* kExpected<std::vector<std::string>> = "a list of strings";

template <typename T>
std::optional<T> convert(const Json& value) {
  if constexpr (std::is_same_v<T, bool>) {
    if (value.is_boolean()) return value.get<bool>();
  } else if constexpr (std::is_same_v<T, double>) {
    if (value.is_number()) return value.get<double>();
  } else if constexpr (std::is_same_v<T, int>) {
    const double number = convert<double>(value).value_or(NAN);
    if (number == std::trunc(number) && std::abs(number) <= std::numeric_limits<int>::max()) return number;
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (value.is_string()) return value.get<std::string>();
  } else if (!value.is_object()) {
    T list;
    for (const Json& entry : value) {  // a lone value iterates as itself
      auto converted = convert<typename T::value_type>(entry);
      if (!converted) return std::nullopt;
      list.push_back(*std::move(converted));
    }
    return list;
  }
  return std::nullopt;
}

std::string mismatch(std::string_view expected, const Json& value) {
  return fmt::format("must be {}, not {:.80}", expected, to_text(value));
}

std::shared_ptr<const Json> whole_object(Json json, std::string_view source) {
  if (!json.is_object()) throw Error("{} {}", source, mismatch("a JSON object", json));
  return std::make_shared<const Json>(std::move(json));
}

}  // namespace

Config::Config(std::shared_ptr<const Json> json, std::string source, std::string key_prefix)
    : json_(std::move(json)), source_(std::move(source)), key_prefix_(std::move(key_prefix)) {}

Config Config::read(const std::filesystem::path& file) {
  return {whole_object(read_json(file), file.string()), file.string(), ""};
}

Config Config::parse(std::string_view text, std::string source) {
  std::shared_ptr<const Json> json = whole_object(parse_json(text, source), source);
  return {std::move(json), std::move(source), ""};
}

Config Config::child(std::string_view key, const Json& value) const {
  if (!value.is_object()) reject(key, mismatch("an object", value));
  return {{json_, &value}, source_, fmt::format("{}{}.", key_prefix_, key)};
}

template <typename T>
std::optional<T> Config::find(std::string_view key) const {
  const auto value = json_->find(key);
  if (value == json_->end() || value->is_null()) return std::nullopt;
  if constexpr (std::is_same_v<T, Config>) {
    return child(key, *value);
  } else if constexpr (std::is_same_v<T, std::vector<Config>>) {
    if (!value->is_array()) return T{child(key, *value)};
    T children;
    for (const Json& entry : *value) {
      children.push_back(child(fmt::format("{}.{}", key, children.size()), entry));
    }
    return children;
  } else {
    std::optional<T> converted = convert<T>(*value);
    if (!converted) reject(key, mismatch(kExpected<T>, *value));
    return converted;
  }
}

template std::optional<bool> Config::find(std::string_view) const;
template std::optional<int> Config::find(std::string_view) const;
template std::optional<double> Config::find(std::string_view) const;
template std::optional<std::string> Config::find(std::string_view) const;
template std::optional<std::vector<int>> Config::find(std::string_view) const;
template std::optional<std::vector<std::string>> Config::find(std::string_view) const;
template std::optional<Config> Config::find(std::string_view) const;
template std::optional<std::vector<Config>> Config::find(std::string_view) const;

int Config::size(std::string_view key, std::optional<int> fallback, int most) const {
  const int value = fallback ? get<int>(key, *fallback) : get<int>(key);
  if (value < 1 || value > most) reject(key, fmt::format("must be 1 to {}, not {}", most, value));
  return value;
}

bool Config::has(std::string_view key) const { return json_->contains(key) && !is_null(key); }

bool Config::is_null(std::string_view key) const {
  const auto value = json_->find(key);
  return value != json_->end() && value->is_null();
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> keys;
  for (auto entry = json_->begin(); entry != json_->end(); ++entry) {
    if (!entry->is_null()) keys.push_back(entry.key());
  }
  return keys;
}

std::vector<Config> Config::objects() const {
  std::vector<Config> objects;
  for (auto entry = json_->begin(); entry != json_->end(); ++entry) {
    if (entry->is_object()) objects.push_back(child(entry.key(), *entry));
  }
  return objects;
}

std::vector<std::pair<std::string, std::string>> Config::strings() const {
  std::vector<std::pair<std::string, std::string>> strings;
  for (auto entry = json_->begin(); entry != json_->end(); ++entry) {
    if (entry->is_string()) strings.emplace_back(entry.key(), entry->get<std::string>());
  }
  return strings;
}

void Config::require(std::string_view key, const char* only) const {
  if (const auto value = get<std::string>(key, only); value != only) {
    reject(key, fmt::format(R"(is "{}", but this family has only "{}")", value, only));
  }
}

void Config::require(std::string_view key, bool only) const {
  if (get(key, only) != only) reject(key, fmt::format("must be {} in this family", only));
}

Config Config::with(Json json) const {
  return {std::make_shared<const Json>(std::move(json)), source_, key_prefix_};
}

void Config::reject(std::string_view key, std::string_view complaint) const {
  throw Error("{}: \"{}{}\" {}", source_, key_prefix_, key, complaint);
}

}  // namespace moraine
