#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json_fwd.h"

namespace moraine {

// An object of a JSON file such as config.json. A null counts as absent. A missing or ill-typed value
// throws an Error that names the file and the key.
//
// T is bool, int, double, std::string or Config, or a std::vector of int, std::string or Config.
// A lone value is accepted where a list is asked for.
class Config {
 public:
  static Config read(const std::filesystem::path& file);
  static Config parse(std::string_view text, std::string source);

  template <typename T>
  std::optional<T> find(std::string_view key) const;

  template <typename T>
  T get(std::string_view key) const {
    if (std::optional<T> value = find<T>(key)) return *std::move(value);
    reject(key, "is missing");
  }

  template <typename T>
  T get(std::string_view key, T fallback) const {
    return find<T>(key).value_or(std::move(fallback));
  }

  // A dimension: an integer from 1 to `most`.
  int size(std::string_view key, std::optional<int> fallback = std::nullopt, int most = 1 << 24) const;

  bool has(std::string_view key) const;
  bool is_null(std::string_view key) const;  // written as null, which may mean other than left out
  std::vector<std::string> keys() const;
  std::vector<std::pair<std::string, std::string>> strings() const;  // the entries that are strings
  std::vector<Config> objects() const;                               // and those that are objects
  const Json& json() const { return *json_; }

  // Throws an Error if the key has another value than the only one that a family implements.
  void require(std::string_view key, const char* only) const;
  void require(std::string_view key, bool only) const;

  // Another object, whose errors name the same place.
  Config with(Json json) const;

  // Throws: `config.json: "rope_scaling.factor" is missing`.
  [[noreturn]] void reject(std::string_view key, std::string_view complaint) const;

 private:
  Config(std::shared_ptr<const Json> json, std::string source, std::string key_prefix);

  Config child(std::string_view key, const Json& value) const;

  std::shared_ptr<const Json> json_;
  std::string source_;
  std::string key_prefix_;
};

}  // namespace moraine
