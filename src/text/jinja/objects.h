#pragma once

#include <ctime>
#include <functional>
#include <memory>
#include <vector>

#include "text/jinja/value.h"

namespace moraine::jinja {

// Owns the objects of one rendering.
class Heap {
 public:
  template <typename Type, typename... Args>
  Type& make(Args&&... args) {
    objects_.push_back(std::make_unique<Type>(std::forward<Args>(args)...));
    return static_cast<Type&>(*objects_.back());
  }

 private:
  std::vector<std::unique_ptr<Object>> objects_;
};

// A global function or a macro.
class Function : public Object {
 public:
  explicit Function(std::function<Value(const Arguments&)> body) : body_(std::move(body)) {}

  std::string_view type_name() const override { return "function"; }
  bool is_callable() const override { return true; }
  Value call(const Arguments& arguments) override { return body_(arguments); }

 private:
  std::function<Value(const Arguments&)> body_;
};

// The only thing that a template can change, and so the only way to carry a value out of a loop.
class Namespace : public Object {
 public:
  explicit Namespace(Dict attributes);

  std::string_view type_name() const override { return "Namespace"; }
  Value attribute(const Value& name) override;
  std::string repr() const override;
  void set(const Value& name, Value value) { attributes_.set(name, std::move(value)); }

 private:
  Reservation initial_attributes_;
  Dict attributes_;
};

// The `loop` of a for loop. Its filter runs only as far ahead as it must, because the body may change what
// the filter reads.
class Loop : public Object {
 public:
  using Filter = std::function<bool(const Value& item)>;
  using Recurse = std::function<Value(const Value& items)>;

  // Either function may be empty.
  Loop(Value items, int depth, Filter filter, Recurse recurse);

  // Moves to the next item. After the last it is false.
  bool advance();
  Value item() { return item_at(index_); }

  // Frees the items long before the Heap would.
  void finish();

  std::string_view type_name() const override { return "LoopContext"; }
  Value attribute(const Value& name) override;
  bool is_callable() const override { return true; }
  Value call(const Arguments& arguments) override;
  Value call_method(std::string_view name, const Arguments& arguments) override;

 private:
  // How many items pass the filter, looking no further once there are `enough`.
  int64_t count_up_to(int64_t enough);
  bool has_item(int64_t index) { return index >= 0 && count_up_to(index + 1) > index; }
  Value item_at(int64_t index);

  Value items_;
  int depth_;
  Filter filter_;
  Recurse recurse_;
  size_t num_filtered_ = 0;
  List passed_;
  int64_t index_ = -1;
  Value last_changed_;
};

// range, dict, namespace, cycler and joiner, and transformers' raise_exception and strftime_now.
Dict make_globals(Heap& heap, std::time_t now);

}  // namespace moraine::jinja
