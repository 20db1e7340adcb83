#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "text/jinja/budget.h"

namespace moraine::jinja {

class Dict;
class Object;
class Value;
using List = std::vector<Value>;

// Python's integers have no bound. This holds every integer of a Json, and overflow is an Error.
using Integer = __int128;

enum class Kind : uint8_t { undefined, none, boolean, integer, floating, string, list, dict, method, object };

// Tells apart the Python types that share a Kind.
enum class Flavor : uint8_t {
  plain,
  omitted,    // the undefined that stands for an argument which was not passed
  markup,     // a string marked `safe`, which escapes what is added to it
  tuple,      // this and the rest are lists
  generator,  // what `map` and `select` give: always true, and without a length
  dict_keys,
  dict_values,
  dict_items,
};

// A Python value. Strings, lists and dicts are immutable and shared, so a copy is cheap and no cycle can
// form.
class Value {
 public:
  Value();
  // Out of line: inlining the reference counts everywhere would double the time to compile this folder.
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  // `complaint` is the message of the Error that any real use of it gives.
  static Value undefined(std::string_view complaint);
  static Value omitted();
  static Value none();
  static Value boolean(bool value);
  static Value integer(Integer value);
  static Value floating(double value);
  static Value string(std::string_view text, Flavor flavor = Flavor::plain);
  static Value list(List items, Flavor flavor = Flavor::plain);
  static Value pair(const Value& first, const Value& second);
  static Value dict(Dict entries);
  static Value method(const Value& self, std::string_view name);
  static Value object(Object& object);

  Kind kind() const { return kind_; }
  Flavor flavor() const { return flavor_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integral() const { return is(Kind::boolean) || is(Kind::integer); }
  bool is_number() const { return is_integral() || is(Kind::floating); }
  bool is_indexable_list() const {
    return is(Kind::list) && (flavor_ == Flavor::plain || flavor_ == Flavor::tuple);
  }
  // For an optional argument: whether it was passed, as something other than none.
  bool is_given() const { return flavor_ != Flavor::omitted && !is(Kind::none); }
  const Value& or_else(const Value& fallback) const { return flavor_ == Flavor::omitted ? fallback : *this; }

  bool truthy() const;
  std::string_view type_name() const;
  void require_defined() const;

  // Each is an Error for a value of another type.
  Integer as_integer() const;
  int64_t as_index() const;  // clamped far beyond any size, and far short of overflow
  double as_float() const;
  std::string_view as_string() const;
  const List& as_list() const;  // a method is the list of its self and its name
  const Dict& as_dict() const;
  Object& as_object() const;

  // This string and then `tail`. Growing one string piece by piece takes linear time in all.
  Value followed_by(std::string_view tail, Flavor flavor = Flavor::plain) const;

 private:
  explicit Value(Kind kind, Flavor flavor = Flavor::plain);
  [[noreturn]] void fail_as(std::string_view expected) const;
  void enclose(const Value& item);

  Kind kind_;
  Flavor flavor_;
  int depth_ = 0;
  double float_ = 0;
  Integer integer_ = 0;  // for a string, how many bytes of the storage are its own
  std::shared_ptr<void> storage_;
};

// Keeps its keys in the order they came.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  void set(const Value& key, Value value);
  const Value* find(const Value& key) const;
  const std::vector<Entry>& entries() const { return entries_; }

 private:
  size_t position(const Value& key) const;

  std::vector<Entry> entries_;
  std::unordered_map<std::string_view, size_t> string_positions_;  // only for the entries past the first few
};

struct Arguments {
  List positional;
  Dict keywords;

  // auto [separator, limit] = arguments.bind("sep", "maxsplit");  Those not passed are Value::omitted().
  template <typename... Names>
  std::array<Value, sizeof...(Names)> bind(const Names&... names) const {
    std::array<Value, sizeof...(Names)> values;
    bind_to(std::array<std::string_view, sizeof...(Names)>{names...}, values);
    return values;
  }

  // The same call without its first `count` positional arguments.
  Arguments after(size_t count) const;

 private:
  void bind_to(std::span<const std::string_view> names, std::span<Value> values) const;
};

// What has state or behaviour: a namespace, a loop, a macro, a function. The rendering owns these and values
// only point at them, so a namespace that holds itself leaks nothing.
class Object {
 public:
  virtual ~Object() = default;

  virtual std::string_view type_name() const = 0;
  virtual Value attribute(const Value& name);
  virtual bool is_callable() const { return false; }
  virtual Value call(const Arguments& arguments);
  virtual Value call_method(std::string_view name, const Arguments& arguments);
  virtual std::string repr() const;

 private:
  Reservation reservation_{256};
};

// What looking up a name that `owner` lacks gives.
Value missing_attribute(std::string_view owner_type, const Value& name);

// Python's ==.
bool equal(const Value& left, const Value& right);

}  // namespace moraine::jinja
