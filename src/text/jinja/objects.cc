#include "text/jinja/objects.h"

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace moraine::jinja {
namespace {

constexpr int64_t kMaxRange = 100'000;  // as in Jinja's sandbox

class Cycler : public Object {
 public:
  explicit Cycler(const List& items) : items_(Value::list(items)) {
    if (items.empty()) throw Error("a cycler needs at least one item");
  }

  std::string_view type_name() const override { return "Cycler"; }

  Value attribute(const Value& name) override {
    if (name.as_string() == "current") return current();
    const bool is_method = name.as_string() == "next" || name.as_string() == "reset";
    return is_method ? Value::method(Value::object(*this), name.as_string()) : Object::attribute(name);
  }

  Value call_method(std::string_view name, const Arguments& /*arguments*/) override {
    Value result = name == "next" ? current() : Value::none();
    position_ = name == "next" ? position_ + 1 : 0;
    return result;
  }

 private:
  Value current() const { return items_.as_list()[position_ % items_.as_list().size()]; }

  Value items_;
  size_t position_ = 0;
};

Value make_range(const Arguments& arguments) {
  const auto [first, second, third] = arguments.bind("start", "stop", "step");
  const Integer start = second.is_given() ? first.as_integer() : 0;
  const Integer stop = (second.is_given() ? second : first).as_integer();
  const Integer step = third.is_given() ? third.as_integer() : 1;
  if (step == 0) throw Error("range's step cannot be zero");
  List numbers;
  for (Integer number = start; step > 0 ? number < stop : number > stop; number += step) {
    if (std::ssize(numbers) == kMaxRange) throw Error("a range has more than {} items", kMaxRange);
    numbers.push_back(Value::integer(number));
  }
  return Value::list(std::move(numbers));
}

// From a mapping or pairs, then keywords, as Python's dict() takes them.
Dict make_dict(const Arguments& arguments) {
  Dict dict;
  for (const Value& source : arguments.positional) {
    const Value pairs = iterate(source.is(Kind::dict) ? call_method(source, "items", {}) : source);
    for (const Value& pair : pairs.as_list()) {
      if (pair.as_list().size() != 2) throw Error("dict() takes a mapping or pairs");
      dict.set(pair.as_list()[0], pair.as_list()[1]);
    }
  }
  for (const auto& [name, value] : arguments.keywords.entries()) dict.set(name, value);
  return dict;
}

Value make_joiner(Heap& heap, const Arguments& arguments) {
  const Value separator = arguments.bind("sep")[0].or_else(Value::string(", "));
  return Value::object(heap.make<Function>([separator, next = Value::string("")](const Arguments&) mutable {
    return std::exchange(next, separator);
  }));
}

Value format_time(std::time_t time, std::string_view format) {
  std::tm local{};
  localtime_r(&time, &local);
  std::string pattern;
  // Python's datetime.now() has no zone, and a time_t no microseconds.
  for (size_t offset = 0; offset < format.size();) {
    const std::string_view piece = format.substr(offset, format[offset] == '%' ? 2 : 1);
    if (piece != "%z" && piece != "%Z") append(pattern, piece == "%f" ? "000000" : piece);
    offset += piece.size();
  }
  const size_t room = 64 + 16 * pattern.size();
  check_string_size(room);
  std::string text(room, '\0');
  text.resize(std::strftime(text.data(), text.size(), pattern.c_str(), &local));
  return Value::string(text);
}

}  // namespace

Namespace::Namespace(Dict attributes)
    : initial_attributes_(attributes.entries().size() * sizeof(Dict::Entry)),
      attributes_(std::move(attributes)) {}

Value Namespace::attribute(const Value& name) {
  const Value* value = attributes_.find(name);
  return value != nullptr ? *value : Object::attribute(name);
}

std::string Namespace::repr() const {
  return fmt::format("<Namespace {}>", jinja::repr(Value::dict(attributes_)));
}

Loop::Loop(Value items, int depth, Filter filter, Recurse recurse)
    : items_(std::move(items)), depth_(depth), filter_(std::move(filter)), recurse_(std::move(recurse)) {}

bool Loop::advance() { return has_item(++index_); }

void Loop::finish() {
  items_ = Value::list({});
  passed_ = List();
}

int64_t Loop::count_up_to(int64_t enough) {
  if (!filter_) return std::ssize(items_.as_list());
  while (std::ssize(passed_) < enough && num_filtered_ < items_.as_list().size()) {
    Value item = items_.as_list()[num_filtered_++];
    if (filter_(item)) passed_.push_back(std::move(item));
  }
  return std::ssize(passed_);
}

Value Loop::item_at(int64_t index) {
  if (!has_item(index)) return Value::undefined("the loop has no such item");
  return (filter_ ? passed_ : items_.as_list())[index];
}

Value Loop::attribute(const Value& name) {
  const std::string_view field = name.as_string();
  if (field == "index0") return Value::integer(index_);
  if (field == "index") return Value::integer(index_ + 1);
  if (field == "first") return Value::boolean(index_ == 0);
  if (field == "last") return Value::boolean(!has_item(index_ + 1));
  if (field == "previtem") return item_at(index_ - 1);
  if (field == "nextitem") return item_at(index_ + 1);
  if (field == "length") return Value::integer(count_up_to(kMaxItems));
  if (field == "revindex") return Value::integer(count_up_to(kMaxItems) - index_);
  if (field == "revindex0") return Value::integer(count_up_to(kMaxItems) - index_ - 1);
  if (field == "depth0") return Value::integer(depth_);
  if (field == "depth") return Value::integer(depth_ + 1);
  if (field == "cycle" || field == "changed") return Value::method(Value::object(*this), field);
  return Object::attribute(name);
}

Value Loop::call(const Arguments& arguments) {
  if (!recurse_) throw Error("only a loop marked 'recursive' can be called");
  return recurse_(arguments.bind("iterable")[0]);
}

Value Loop::call_method(std::string_view name, const Arguments& arguments) {
  if (name == "changed") {
    const Value previous = std::exchange(last_changed_, Value::list(arguments.positional));
    return Value::boolean(!equal(previous, last_changed_));
  }
  if (arguments.positional.empty()) throw Error("loop.cycle needs at least one item");
  return arguments.positional[index_ % arguments.positional.size()];
}

Dict make_globals(Heap& heap, std::time_t now) {
  using Args = const Arguments&;
  Dict globals;
  const auto define = [&](std::string_view name, std::function<Value(Args)> body) {
    globals.set(Value::string(name), Value::object(heap.make<Function>(std::move(body))));
  };
  define("range", make_range);
  define("dict", [](Args args) { return Value::dict(make_dict(args)); });
  define("namespace", [&heap](Args args) { return Value::object(heap.make<Namespace>(make_dict(args))); });
  define("cycler", [&heap](Args args) { return Value::object(heap.make<Cycler>(args.positional)); });
  define("joiner", [&heap](Args args) { return make_joiner(heap, args); });
  define("strftime_now", [now](Args args) { return format_time(now, args.bind("format")[0].as_string()); });
  define("raise_exception",
         [](Args args) -> Value { throw Error("{:.2000}", to_string(args.bind("message")[0])); });
  return globals;
}

}  // namespace moraine::jinja
