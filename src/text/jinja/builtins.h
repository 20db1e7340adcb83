#pragma once

#include <cstddef>
#include <string_view>

#include "text/jinja/value.h"

// The filters, tests and methods that a template can name.
namespace moraine::jinja {

// `self | filter(arguments)`, or `self.method(arguments)`.
using Builtin = Value (*)(const Value& self, const Arguments& arguments);

// Each is null if there is none of that name.
Builtin find_scalar_filter(std::string_view name);
Builtin find_sequence_filter(std::string_view name);
Builtin find_method(const Value& self, std::string_view name);

// Those that the immutable sandbox hides, such as a list's append.
bool is_mutating_method(const Value& self, std::string_view name);

// An unknown name is an Error.
Value apply_filter(std::string_view name, const Value& self, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& self, const Arguments& arguments);
Value call_method(const Value& self, std::string_view name, const Arguments& arguments);

// A row of a table of functions.
template <typename Function>
struct Named {
  std::string_view name;
  Function function;
};

template <typename Function, size_t Size>
Function find_named(const Named<Function> (&table)[Size], std::string_view name) {
  for (const Named<Function>& row : table) {
    if (row.name == name) return row.function;
  }
  return nullptr;
}

}  // namespace moraine::jinja
