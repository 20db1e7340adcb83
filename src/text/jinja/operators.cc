#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace moraine::jinja {
namespace {

[[noreturn]] void fail_operands(std::string_view symbol, const Value& left, const Value& right) {
  left.require_defined();
  right.require_defined();
  throw Error("unsupported operand types for {}: '{}' and '{}'", symbol, left.type_name(), right.type_name());
}

// Whether arithmetic on the two is on integers; an Error unless both are numbers.
bool are_integers(std::string_view symbol, const Value& left, const Value& right) {
  if (!left.is_number() || !right.is_number()) fail_operands(symbol, left, right);
  return left.is_integral() && right.is_integral();
}

// Stays well inside 128 bits, so that sums and quotients cannot overflow.
Value bounded(Integer value, bool overflowed = false) {
  constexpr Integer kLimit = Integer{1} << 120;
  if (overflowed || value > kLimit || value < -kLimit) throw Error("integers above 2**120 are not supported");
  return Value::integer(value);
}

Value subtract(const Value& left, const Value& right) {
  return are_integers("-", left, right) ? bounded(left.as_integer() - right.as_integer())
                                        : Value::floating(left.as_float() - right.as_float());
}

Value repeat(const Value& sequence, int64_t count) {
  if (sequence.is(Kind::string)) {
    std::string out;
    append_repeated(out, sequence.as_string(), count);
    return Value::string(out);
  }
  const List& items = sequence.as_list();
  const size_t total = items.size() * std::clamp<int64_t>(count, 0, kMaxItems + 1);
  check_item_count(total);
  List out;
  for (size_t i = 0; i < total; ++i) out.push_back(items[i % items.size()]);
  return Value::list(std::move(out), sequence.flavor());
}

Value multiply(const Value& left, const Value& right) {
  const auto is_sequence = [](const Value& value) {
    return value.is(Kind::string) || value.is_indexable_list();
  };
  if (is_sequence(left) && right.is_integral()) return repeat(left, right.as_index());
  if (is_sequence(right) && left.is_integral()) return repeat(right, left.as_index());
  if (!are_integers("*", left, right)) return Value::floating(left.as_float() * right.as_float());
  Integer product = 0;
  const bool overflowed = __builtin_mul_overflow(left.as_integer(), right.as_integer(), &product);
  return bounded(product, overflowed);
}

void check_division(std::string_view symbol, const Value& left, const Value& right) {
  are_integers(symbol, left, right);
  if (!right.truthy()) throw Error("division by zero");
}

Value divide(const Value& left, const Value& right) {
  check_division("/", left, right);
  return Value::floating(left.as_float() / right.as_float());
}

// Python's remainder has the sign of the divisor.
template <typename Number>
Number toward_divisor(Number remainder, Number divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

Value modulo(const Value& left, const Value& right) {
  if (left.is(Kind::string)) return Value::string(percent_format(left.as_string(), right));
  check_division("%", left, right);
  if (are_integers("%", left, right)) {
    return Value::integer(toward_divisor(left.as_integer() % right.as_integer(), right.as_integer()));
  }
  const double remainder = toward_divisor(std::fmod(left.as_float(), right.as_float()), right.as_float());
  return Value::floating(std::copysign(remainder, right.as_float()));
}

Value floor_divide(const Value& left, const Value& right) {
  check_division("//", left, right);
  const Value multiple = subtract(left, modulo(left, right));
  return multiple.is_integral() ? Value::integer(multiple.as_integer() / right.as_integer())
                                : Value::floating(std::round(multiple.as_float() / right.as_float()));
}

Value power(const Value& left, const Value& right) {
  if (!are_integers("**", left, right) || right.as_integer() < 0) {
    return Value::floating(std::pow(left.as_float(), right.as_float()));
  }
  Value result = Value::integer(1);
  for (int64_t i = right.as_index(); i > 0; --i) {
    spend(1);
    result = multiply(result, left);
  }
  return result;
}

Value concatenate(const Value& left, const Value& right) {
  return stringify(left).followed_by(stringify(right).as_string());
}

Value add_markup(const Value& left, const Value& right) {
  const auto escaped = [](const Value& text) {
    return text.flavor() == Flavor::markup ? text : Value::string(escape_html(text.as_string()));
  };
  return escaped(left).followed_by(escaped(right).as_string(), Flavor::markup);
}

using Operand = const Value&;

constexpr Named<BinaryOperator> kOperators[] = {
    {"+", add},
    {"-", subtract},
    {"*", multiply},
    {"/", divide},
    {"//", floor_divide},
    {"%", modulo},
    {"**", power},
    {"~", concatenate},
    {"==", [](Operand a, Operand b) { return Value::boolean(equal(a, b)); }},
    {"!=", [](Operand a, Operand b) { return Value::boolean(!equal(a, b)); }},
    {"<", [](Operand a, Operand b) { return Value::boolean(less(a, b)); }},
    {">", [](Operand a, Operand b) { return Value::boolean(less(b, a)); }},
    {"<=", [](Operand a, Operand b) { return Value::boolean(less(a, b) || equal(a, b)); }},
    {">=", [](Operand a, Operand b) { return Value::boolean(less(b, a) || equal(a, b)); }},
    {"in", [](Operand a, Operand b) { return Value::boolean(contains(b, a)); }},
    {"not in", [](Operand a, Operand b) { return Value::boolean(!contains(b, a)); }},
};

Value get_element(const Value& sequence, const Value& key) {
  const int64_t size = length(sequence);
  const int64_t index = key.as_index() + (key.as_index() < 0 ? size : 0);
  if (index < 0 || index >= size) return missing_attribute(sequence.type_name(), key);
  return sequence.is(Kind::string) ? Value::string(substring(sequence.as_string(), index, index + 1))
                                   : sequence.as_list()[index];
}

}  // namespace

BinaryOperator find_operator(std::string_view symbol) { return find_named(kOperators, symbol); }

Value add(const Value& left, const Value& right) {
  if (left.is(Kind::string) && right.is(Kind::string)) {
    const bool has_markup = left.flavor() == Flavor::markup || right.flavor() == Flavor::markup;
    return has_markup ? add_markup(left, right) : left.followed_by(right.as_string());
  }
  if (left.is_indexable_list() && right.is(Kind::list) && left.flavor() == right.flavor()) {
    List items = left.as_list();
    items.insert(items.end(), right.as_list().begin(), right.as_list().end());
    return Value::list(std::move(items), left.flavor());
  }
  return are_integers("+", left, right) ? bounded(left.as_integer() + right.as_integer())
                                        : Value::floating(left.as_float() + right.as_float());
}

Value negate(const Value& number) {
  return number.is_integral() ? Value::integer(-number.as_integer()) : Value::floating(-number.as_float());
}

Value truncate_to_integer(const Value& number) {
  if (number.is_integral()) return Value::integer(number.as_integer());
  const bool fits = std::abs(number.as_float()) < 0x1p121;
  return bounded(fits ? static_cast<Integer>(number.as_float()) : 0, !fits);
}

bool less(const Value& left, const Value& right) {
  spend(1);
  if (left.is(Kind::string) && right.is(Kind::string)) {
    spend_bytes(std::min(left.as_string().size(), right.as_string().size()));
    return left.as_string() < right.as_string();
  }
  if (left.is_indexable_list() && right.is(Kind::list) && left.flavor() == right.flavor()) {
    const auto [a, b] = std::ranges::mismatch(left.as_list(), right.as_list(), equal);
    return b != right.as_list().end() && (a == left.as_list().end() || less(*a, *b));
  }
  return are_integers("a comparison", left, right) ? left.as_integer() < right.as_integer()
                                                   : left.as_float() < right.as_float();
}

bool contains(const Value& container, const Value& item) {
  if (container.is(Kind::dict)) return container.as_dict().find(item) != nullptr;
  if (container.is(Kind::string)) {
    return first_offset(container.as_string(), item.as_string()) != std::string::npos;
  }
  const Value items = iterate(container);
  return std::ranges::any_of(items.as_list(), [&](const Value& other) { return equal(other, item); });
}

int64_t length(const Value& value) {
  if (value.is(Kind::undefined)) return 0;
  if (value.is(Kind::string)) return count_characters(value.as_string());
  if (value.is(Kind::dict)) return std::ssize(value.as_dict().entries());
  if (value.is(Kind::list) && value.flavor() != Flavor::generator) return std::ssize(value.as_list());
  throw Error("object of type '{}' has no len()", value.type_name());
}

Value iterate(const Value& value) {
  if (value.is(Kind::list)) return value;
  List items;
  if (value.is(Kind::dict)) {
    for (const auto& [key, item] : value.as_dict().entries()) items.push_back(key);
  } else if (value.is(Kind::string)) {
    check_item_count(length(value));
    for (std::string_view rest = value.as_string(); !rest.empty();) {
      items.push_back(Value::string(take_first(rest)));
    }
  } else if (!value.is(Kind::undefined)) {
    throw Error("'{}' object is not iterable", value.type_name());
  }
  return Value::list(std::move(items));
}

List sorted_by(const List& items, const List& keys, bool descending) {
  std::vector<size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](size_t a, size_t b) {
    return descending ? less(keys[b], keys[a]) : less(keys[a], keys[b]);
  });
  List sorted;
  for (const size_t index : order) sorted.push_back(items[index]);
  return sorted;
}

Value get_attribute(const Value& owner, const Value& name) {
  owner.require_defined();
  if (owner.is(Kind::object)) return owner.as_object().attribute(name);
  if (find_method(owner, name.as_string()) != nullptr) return Value::method(owner, name.as_string());
  if (is_mutating_method(owner, name.as_string())) {
    return Value::undefined(fmt::format("access to attribute '{}' of '{}' object is unsafe", name.as_string(),
                                        owner.type_name()));
  }
  const Value* item = owner.is(Kind::dict) ? owner.as_dict().find(name) : nullptr;
  return item != nullptr ? *item : missing_attribute(owner.type_name(), name);
}

Value get_item(const Value& owner, const Value& key) {
  owner.require_defined();
  if (owner.is(Kind::dict)) {
    if (const Value* item = owner.as_dict().find(key)) return *item;
  }
  if (key.is_integral() && (owner.is(Kind::string) || owner.is_indexable_list())) {
    return get_element(owner, key);
  }
  return key.is(Kind::string) ? get_attribute(owner, key) : missing_attribute(owner.type_name(), key);
}

int64_t slice_bound(const Value& bound, int64_t size, int64_t fallback) {
  if (!bound.is_given()) return fallback;
  return std::clamp<int64_t>(bound.as_index() + (bound.as_index() < 0 ? size : 0), 0, size);
}

Value get_slice(const Value& sequence, const Value& start, const Value& stop, const Value& step) {
  sequence.require_defined();
  const bool is_string = sequence.is(Kind::string);
  if (!is_string && !sequence.is_indexable_list()) {
    throw Error("'{}' object cannot be sliced", sequence.type_name());
  }
  const int64_t stride = step.is_given() ? step.as_index() : 1;
  if (stride == 0) throw Error("slice step cannot be zero");

  const int64_t size = length(sequence);
  const auto backward_bound = [size](const Value& bound, int64_t fallback) {
    if (!bound.is_given()) return fallback;
    return std::clamp<int64_t>(bound.as_index() + (bound.as_index() < 0 ? size : 0), -1, size - 1);
  };
  const int64_t first = stride > 0 ? slice_bound(start, size, 0) : backward_bound(start, size - 1);
  const int64_t end = stride > 0 ? slice_bound(stop, size, size) : backward_bound(stop, -1);
  if (is_string && stride == 1) return Value::string(substring(sequence.as_string(), first, end));

  const Value all = iterate(sequence);
  List items;
  for (int64_t i = first; stride > 0 ? i < end : i > end; i += stride) items.push_back(all.as_list()[i]);
  if (!is_string) return Value::list(std::move(items), sequence.flavor());
  std::string text;
  for (const Value& character : items) text += character.as_string();
  return Value::string(text);
}

}  // namespace moraine::jinja
