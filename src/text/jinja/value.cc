#include "text/jinja/value.h"

#include <algorithm>

#include "base/error.h"

namespace moraine::jinja {
namespace {

constexpr size_t kAllocationBytes = 96;
constexpr size_t kUnindexedEntries = 8;

// Strings that start alike share one of these. It never reallocates, so views of it stay valid.
struct StringStorage {
  StringStorage(size_t capacity, bool can_grow)
      : reservation(kAllocationBytes + capacity), can_grow(can_grow) {
    text.reserve(capacity);
  }
  Reservation reservation;
  bool can_grow;  // never a template's constant, which threads share
  std::string text;
};

template <typename Contents>
struct Storage {
  Storage(Contents contents, size_t num_values)
      : reservation(kAllocationBytes + num_values * sizeof(Value)), contents(std::move(contents)) {}
  Reservation reservation;
  Contents contents;
};

bool equal_lists(const Value& left, const Value& right) {
  return left.flavor() == right.flavor() && std::ranges::equal(left.as_list(), right.as_list(), equal);
}

bool equal_dicts(const Dict& left, const Dict& right) {
  if (left.entries().size() != right.entries().size()) return false;
  return std::ranges::all_of(left.entries(), [&](const Dict::Entry& entry) {
    const Value* other = right.find(entry.first);
    return other != nullptr && equal(entry.second, *other);
  });
}

}  // namespace

Value::Value() : Value(Kind::undefined) {}
Value::Value(Kind kind, Flavor flavor) : kind_(kind), flavor_(flavor) {}
Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

Value Value::undefined(std::string_view complaint) {
  Value value = string(complaint);
  value.kind_ = Kind::undefined;
  return value;
}

Value Value::omitted() { return Value(Kind::undefined, Flavor::omitted); }

Value Value::none() { return Value(Kind::none); }

Value Value::boolean(bool value) {
  Value result(Kind::boolean);
  result.integer_ = value ? 1 : 0;
  return result;
}

Value Value::integer(Integer value) {
  Value result(Kind::integer);
  result.integer_ = value;
  return result;
}

Value Value::floating(double value) {
  Value result(Kind::floating);
  result.float_ = value;
  return result;
}

Value Value::string(std::string_view text, Flavor flavor) {
  check_string_size(text.size());
  auto storage = std::make_shared<StringStorage>(text.size(), false);
  append(storage->text, text);
  Value result(Kind::string, flavor);
  result.integer_ = text.size();
  result.storage_ = std::move(storage);
  return result;
}

Value Value::followed_by(std::string_view tail, Flavor flavor) const {
  const std::string_view head = as_string();
  const size_t size = head.size() + tail.size();
  check_string_size(size);
  auto storage = std::static_pointer_cast<StringStorage>(storage_);
  if (!storage->can_grow || storage->text.size() != head.size() || storage->text.capacity() < size) {
    storage = std::make_shared<StringStorage>(size + size / 2, true);
    append(storage->text, head);
  }
  append(storage->text, tail);
  Value result(Kind::string, flavor);
  result.integer_ = size;
  result.storage_ = std::move(storage);
  return result;
}

// Comparing, printing and destroying a value all recurse through it.
void Value::enclose(const Value& item) {
  depth_ = std::max(depth_, item.depth_ + 1);
  if (depth_ > kMaxValueDepth) throw Error("a value nests deeper than {} levels", kMaxValueDepth);
}

Value Value::list(List items, Flavor flavor) {
  const size_t count = items.size();
  check_item_count(count);
  spend(count);
  Value result(Kind::list, flavor);
  for (const Value& item : items) result.enclose(item);
  result.storage_ = std::make_shared<Storage<List>>(std::move(items), count);
  return result;
}

Value Value::pair(const Value& first, const Value& second) { return list({first, second}, Flavor::tuple); }

Value Value::dict(Dict entries) {
  const size_t count = entries.entries().size();
  spend(count);
  Value result(Kind::dict);
  for (const auto& [key, value] : entries.entries()) {
    result.enclose(key);
    result.enclose(value);
  }
  result.storage_ = std::make_shared<Storage<Dict>>(std::move(entries), 3 * count);  // key, value and index
  return result;
}

Value Value::method(const Value& self, std::string_view name) {
  Value result = list({self, string(name)});
  result.kind_ = Kind::method;
  return result;
}

Value Value::object(Object& object) {
  Value result(Kind::object);
  result.storage_ = std::shared_ptr<void>(std::shared_ptr<void>(), &object);  // points without owning
  return result;
}

bool Value::truthy() const {
  switch (kind_) {
    case Kind::undefined:
    case Kind::none: return false;
    case Kind::boolean:
    case Kind::integer:
    case Kind::string: return integer_ != 0;
    case Kind::floating: return float_ != 0;
    case Kind::list: return flavor_ == Flavor::generator || !as_list().empty();
    case Kind::dict: return !as_dict().entries().empty();
    default: return true;
  }
}

std::string_view Value::type_name() const {
  switch (flavor_) {
    case Flavor::tuple: return "tuple";
    case Flavor::generator: return "generator";
    case Flavor::dict_keys: return "dict_keys";
    case Flavor::dict_values: return "dict_values";
    case Flavor::dict_items: return "dict_items";
    default: break;
  }
  constexpr std::array kNames = {"Undefined", "NoneType", "bool", "int",   "float",
                                 "str",       "list",     "dict", "method"};
  return is(Kind::object) ? as_object().type_name() : kNames[static_cast<int>(kind_)];
}

void Value::require_defined() const {
  if (!is(Kind::undefined)) return;
  if (flavor_ == Flavor::omitted) throw Error("a required argument is missing");
  throw Error("{}", storage_ ? static_cast<StringStorage*>(storage_.get())->text : "a value is undefined");
}

void Value::fail_as(std::string_view expected) const {
  require_defined();
  throw Error("expected {}, not '{}'", expected, type_name());
}

Integer Value::as_integer() const {
  if (!is_integral()) fail_as("an integer");
  return integer_;
}

int64_t Value::as_index() const {
  constexpr Integer kFar = Integer{1} << 60;
  return static_cast<int64_t>(std::clamp(as_integer(), -kFar, kFar));
}

double Value::as_float() const {
  if (!is_number()) fail_as("a number");
  return is(Kind::floating) ? float_ : static_cast<double>(integer_);
}

std::string_view Value::as_string() const {
  if (!is(Kind::string)) fail_as("a string");
  return {static_cast<StringStorage*>(storage_.get())->text.data(), static_cast<size_t>(integer_)};
}

const List& Value::as_list() const {
  if (!is(Kind::list) && !is(Kind::method)) fail_as("a list");
  return static_cast<Storage<List>*>(storage_.get())->contents;
}

const Dict& Value::as_dict() const {
  if (!is(Kind::dict)) fail_as("a mapping");
  return static_cast<Storage<Dict>*>(storage_.get())->contents;
}

Object& Value::as_object() const {
  if (!is(Kind::object)) fail_as("a macro, function or namespace");
  return *static_cast<Object*>(storage_.get());
}

size_t Dict::position(const Value& key) const {
  const bool use_index = key.is(Kind::string) && entries_.size() > kUnindexedEntries;
  const size_t num_scanned = use_index ? kUnindexedEntries : entries_.size();
  for (size_t i = 0; i < num_scanned; ++i) {
    if (equal(entries_[i].first, key)) return i;
  }
  if (!use_index) return entries_.size();
  spend_bytes(key.as_string().size());
  const auto found = string_positions_.find(key.as_string());
  return found == string_positions_.end() ? entries_.size() : found->second;
}

void Dict::set(const Value& key, Value value) {
  const size_t at = position(key);
  if (at < entries_.size()) {
    entries_[at].second = std::move(value);
    return;
  }
  check_item_count(at + 1);
  entries_.emplace_back(key, std::move(value));
  if (at >= kUnindexedEntries && key.is(Kind::string)) string_positions_.emplace(key.as_string(), at);
}

const Value* Dict::find(const Value& key) const {
  const size_t at = position(key);
  return at < entries_.size() ? &entries_[at].second : nullptr;
}

Arguments Arguments::after(size_t count) const {
  if (positional.size() < count) throw Error("a required argument is missing");
  spend(positional.size() + keywords.entries().size());
  return {List(positional.begin() + count, positional.end()), keywords};
}

void Arguments::bind_to(std::span<const std::string_view> names, std::span<Value> values) const {
  if (positional.size() > names.size()) {
    throw Error("expected at most {} arguments, not {}", names.size(), positional.size());
  }
  std::ranges::fill(values, Value::omitted());
  std::ranges::copy(positional, values.begin());
  for (const auto& [name, value] : keywords.entries()) {
    const auto found = std::find(names.begin() + positional.size(), names.end(), name.as_string());
    if (found == names.end()) throw Error("unexpected argument '{}'", name.as_string());
    values[found - names.begin()] = value;
  }
}

Value Object::attribute(const Value& name) { return missing_attribute(type_name(), name); }

Value Object::call(const Arguments& /*arguments*/) {
  throw Error("'{}' object is not callable", type_name());
}

Value Object::call_method(std::string_view name, const Arguments& /*arguments*/) {
  throw Error("'{}' object has no method '{}'", type_name(), name);
}

std::string Object::repr() const { return fmt::format("<{}>", type_name()); }

Value missing_attribute(std::string_view owner_type, const Value& name) {
  if (name.is_integral()) {
    return Value::undefined(fmt::format("{} object has no element {}", owner_type, name.as_index()));
  }
  const std::string_view text = name.is(Kind::string) ? name.as_string() : name.type_name();
  return Value::undefined(fmt::format("'{} object' has no attribute '{:.100}'", owner_type, text));
}

bool equal(const Value& left, const Value& right) {
  spend(1);
  if (left.is_integral() && right.is_integral()) return left.as_integer() == right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_float() == right.as_float();
  if (left.kind() != right.kind()) return false;
  switch (left.kind()) {
    case Kind::string:
      if (left.as_string().size() == right.as_string().size()) spend_bytes(left.as_string().size());
      return left.as_string() == right.as_string();
    case Kind::list:
    case Kind::method: return equal_lists(left, right);
    case Kind::dict: return equal_dicts(left.as_dict(), right.as_dict());
    case Kind::object: return &left.as_object() == &right.as_object();
    default: return true;
  }
}

}  // namespace moraine::jinja
