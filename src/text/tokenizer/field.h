#pragma once

#include <simdjson.h>

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "text/tokenizer/limits.h"
#include "text/tokenizer/vocabulary.h"

namespace moraine::tokenization {

namespace dom = simdjson::dom;

// A value of tokenizer.json that can say where it is. Null reads as absent.
class Field {
 public:
  Field(std::optional<dom::element> value, std::string path) : value_(value), path_(std::move(path)) {}

  explicit operator bool() const { return value_ && !value_->is_null(); }

  Field operator[](std::string_view key) const {
    std::string path = fmt::format("{}{}{:.100}", path_, path_.empty() ? "" : ".", key);
    dom::element member;
    if (object()[key].get(member) != simdjson::SUCCESS) return {std::nullopt, std::move(path)};
    return {member, std::move(path)};
  }

  bool is_array() const { return value_ && value_->is_array(); }

  dom::object object() const { return as<dom::object>("an object"); }
  dom::array array() const { return as<dom::array>("a list"); }
  std::string text() const { return std::string(as<std::string_view>("a string")); }
  bool flag(bool otherwise = false) const { return *this ? as<bool>("true or false") : otherwise; }
  double number() const { return as<double>("a number"); }

  int count() const {
    const auto value = as<uint64_t>("a whole number");
    if (value > Vocabulary::kMaxId) refuse();
    return static_cast<int>(value);
  }

  std::vector<Field> items(size_t most = kMaxSteps) const {
    if (array().size() > most) refuse_count(most);
    std::vector<Field> items;
    for (const dom::element item : array()) {
      items.emplace_back(item, fmt::format("{}[{}]", path_, items.size()));
    }
    return items;
  }

  // The enumerator whose name stands here. `names` is in the order of the enumeration.
  template <typename Enum>
  Enum choice(std::initializer_list<std::string_view> names) const {
    const auto* found = std::ranges::find(names, text());
    if (found == names.end()) refuse();
    return static_cast<Enum>(found - names.begin());
  }

  void allow_only(std::initializer_list<std::string_view> keys) const {
    for (const auto [key, value] : object()) {
      if (std::ranges::find(keys, key) == keys.end() && !value.is_null()) (*this)[key].refuse();
    }
  }

  [[noreturn]] void refuse() const {
    throw Error("{} is {:.100}, which is not supported", path_, simdjson::minify(*value_));
  }

  [[noreturn]] void refuse_count(size_t most) const {
    throw Error("{:.200} has more than {} entries", path_, most);
  }

 private:
  template <typename T>
  T as(std::string_view expected) const {
    if (!value_) throw Error("{} is missing", path_);
    T result{};
    if (value_->get(result) != simdjson::SUCCESS) {
      throw Error("{} must be {}", path_.empty() ? "the whole" : path_, expected);
    }
    return result;
  }

  std::optional<dom::element> value_;
  std::string path_;
};

}  // namespace moraine::tokenization
