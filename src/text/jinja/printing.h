#pragma once

#include <optional>
#include <string>

#include "text/jinja/value.h"

// Values as Python prints them.
namespace moraine::jinja {

// Python's str(), except that an undefined value is empty.
std::string to_string(const Value& value);

// The same as a value. A string is returned as it is.
Value stringify(const Value& value);

std::string repr(const Value& value);

// The arguments of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

std::string to_json(const Value& value, const JsonStyle& style = {});

}  // namespace moraine::jinja
