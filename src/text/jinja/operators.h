#pragma once

#include <cstdint>
#include <string_view>

#include "text/jinja/value.h"

// Python's operators and protocols, with Jinja's changes to them.
namespace moraine::jinja {

using BinaryOperator = Value (*)(const Value& left, const Value& right);

// By its spelling: "+", "//", "~", "<=", "not in". Null if there is none.
BinaryOperator find_operator(std::string_view symbol);

Value add(const Value& left, const Value& right);
Value negate(const Value& number);
Value truncate_to_integer(const Value& number);

bool less(const Value& left, const Value& right);
bool contains(const Value& container, const Value& item);
int64_t length(const Value& value);

// The list of what a for loop would see: items, keys or characters.
Value iterate(const Value& value);

// A stable sort of `items` by the `keys` at the same positions.
List sorted_by(const List& items, const List& keys, bool descending = false);

// `owner.name` prefers a method to an item, and `owner[key]` an item to a method.
Value get_attribute(const Value& owner, const Value& name);
Value get_item(const Value& owner, const Value& key);

// Each bound is an integer, none or omitted.
Value get_slice(const Value& sequence, const Value& start, const Value& stop, const Value& step);

// Where a bound of a forward slice falls in `size` items.
int64_t slice_bound(const Value& bound, int64_t size, int64_t fallback);

}  // namespace moraine::jinja
