// Jinja's filters on lists, dicts and the characters of strings.
#include <algorithm>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace moraine::jinja {
namespace {

Value generator(List items) { return Value::list(std::move(items), Flavor::generator); }

List items_of(const Value& self) {
  const Value items = iterate(self);
  spend(items.as_list().size());
  return items.as_list();
}

// Follows an `attribute` argument such as "function.name" or "calls.0". Without one, it is the item itself.
Value follow(Value item, const Value& path, const Value& fallback = Value::omitted()) {
  if (!path.is_given()) return item;
  const Value steps =
      path.is(Kind::string) ? call_method(path, "split", {{Value::string(".")}}) : Value::list({path});
  for (const Value& step : steps.as_list()) {
    const bool is_index = step.is(Kind::string) && call_method(step, "isdigit", {}).truthy();
    item = get_item(item, is_index ? apply_filter("int", step, {}) : step);
    if (item.is(Kind::undefined) && fallback.is_given()) item = fallback;
  }
  return item;
}

Value comparable(const Value& key, const Value& case_sensitive) {
  return key.is(Kind::string) && !case_sensitive.truthy() ? Value::string(to_lower(key.as_string())) : key;
}

List keys_of(const List& items, const Value& path, const Value& case_sensitive) {
  List keys;
  for (const Value& item : items) keys.push_back(comparable(follow(item, path), case_sensitive));
  return keys;
}

Value first(const Value& self, const Arguments& /*arguments*/) {
  const Value items = iterate(self);
  return items.as_list().empty() ? Value::undefined("no first item: the sequence is empty")
                                 : items.as_list().front();
}

Value last(const Value& self, const Arguments& /*arguments*/) {
  const Value items = iterate(self);
  return items.as_list().empty() ? Value::undefined("no last item: the sequence is empty")
                                 : items.as_list().back();
}

Value to_list(const Value& self, const Arguments& /*arguments*/) { return Value::list(items_of(self)); }

Value count(const Value& self, const Arguments& /*arguments*/) { return Value::integer(length(self)); }

Value pairs(const Value& self, const Arguments& /*arguments*/) {
  if (self.is(Kind::undefined)) return generator({});
  if (!self.is(Kind::dict)) throw Error("can only get item pairs from a mapping, not '{}'", self.type_name());
  return generator(call_method(self, "items", {}).as_list());
}

Value join_filter(const Value& self, const Arguments& arguments) {
  const auto [separator, path] = arguments.bind("d", "attribute");
  List texts = items_of(self);
  for (Value& text : texts) text = stringify(follow(text, path));
  return call_method(stringify(separator), "join", {{Value::list(std::move(texts))}});
}

Value reverse(const Value& self, const Arguments& /*arguments*/) {
  if (self.is(Kind::string)) return get_slice(self, Value::none(), Value::none(), Value::integer(-1));
  List items = items_of(self);
  std::ranges::reverse(items);
  return Value::list(std::move(items),
                     self.flavor() == Flavor::generator ? Flavor::plain : Flavor::generator);
}

Value map(const Value& self, const Arguments& arguments) {
  if (!self.truthy()) return generator({});
  List items = items_of(self);
  if (arguments.positional.empty()) {
    const auto [path, fallback] = arguments.bind("attribute", "default");
    path.require_defined();
    for (Value& item : items) item = follow(item, path, fallback);
  } else {
    const Arguments rest = arguments.after(1);
    for (Value& item : items) item = apply_filter(arguments.positional[0].as_string(), item, rest);
  }
  return generator(std::move(items));
}

// The arguments are an attribute if `ByAttribute`, then optionally a test and its own arguments.
template <bool Keep, bool ByAttribute>
Value select(const Value& self, const Arguments& arguments) {
  if (!self.truthy()) return generator({});
  const Arguments test = arguments.after(ByAttribute ? 1 : 0);
  const Arguments test_arguments = test.after(test.positional.empty() ? 0 : 1);
  List kept;
  for (const Value& item : items_of(self)) {
    const Value subject = ByAttribute ? follow(item, arguments.positional[0]) : item;
    const bool passes = test.positional.empty()
                            ? subject.truthy()
                            : apply_test(test.positional[0].as_string(), subject, test_arguments);
    if (passes == Keep) kept.push_back(item);
  }
  return generator(std::move(kept));
}

Value sort(const Value& self, const Arguments& arguments) {
  const auto [descending, case_sensitive, paths] = arguments.bind("reverse", "case_sensitive", "attribute");
  const Value each_path =
      paths.is(Kind::string) ? call_method(paths, "split", {{Value::string(",")}}) : Value::list({paths});
  const List items = items_of(self);
  List keys;
  for (const Value& item : items) {
    List key;
    for (const Value& path : each_path.as_list()) {
      key.push_back(comparable(follow(item, path), case_sensitive));
    }
    keys.push_back(Value::list(std::move(key)));
  }
  return Value::list(sorted_by(items, keys, descending.truthy()));
}

Value dictsort(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, by, descending] = arguments.bind("case_sensitive", "by", "reverse");
  const std::string_view part = by.is_given() ? by.as_string() : "key";
  if (part != "key" && part != "value") throw Error("dictsort sorts by 'key' or by 'value'");
  self.require_defined();
  const List items = items_of(pairs(self, {}));
  const List keys = keys_of(items, Value::integer(part == "key" ? 0 : 1), case_sensitive);
  return Value::list(sorted_by(items, keys, descending.truthy()));
}

Value unique(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.bind("case_sensitive", "attribute");
  Dict seen;
  List kept;
  for (const Value& item : items_of(self)) {
    seen.set(comparable(follow(item, path), case_sensitive), Value::none());
    if (seen.entries().size() > kept.size()) kept.push_back(item);
  }
  return generator(std::move(kept));
}

template <bool Largest>
Value extreme(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.bind("case_sensitive", "attribute");
  const List items = items_of(self);
  if (items.empty()) return Value::undefined("no smallest or largest item: the sequence is empty");
  const List keys = keys_of(items, path, case_sensitive);
  return items[(Largest ? std::ranges::max_element(keys, less) : std::ranges::min_element(keys, less)) -
               keys.begin()];
}

Value sum(const Value& self, const Arguments& arguments) {
  const auto [path, start] = arguments.bind("attribute", "start");
  Value total = start.or_else(Value::integer(0));
  for (const Value& item : items_of(self)) total = add(total, follow(item, path));
  return total;
}

Value batch(const Value& self, const Arguments& arguments) {
  const auto [size_argument, filler] = arguments.bind("linecount", "fill_with");
  const int64_t size = size_argument.as_index();
  if (size < 1) throw Error("a batch must have at least one item");
  const List items = items_of(self);
  List batches;
  for (int64_t start = 0; start < std::ssize(items); start += size) {
    List row(items.begin() + start, items.begin() + std::min(start + size, std::ssize(items)));
    if (filler.is_given()) {
      check_item_count(size);
      row.resize(size, filler);
    }
    batches.push_back(Value::list(std::move(row)));
  }
  return generator(std::move(batches));
}

constexpr Named<Builtin> kSequenceFilters[] = {
    {"length", count},
    {"count", count},
    {"first", first},
    {"last", last},
    {"list", to_list},
    {"items", pairs},
    {"join", join_filter},
    {"reverse", reverse},
    {"map", map},
    {"select", select<true, false>},
    {"reject", select<false, false>},
    {"selectattr", select<true, true>},
    {"rejectattr", select<false, true>},
    {"sort", sort},
    {"dictsort", dictsort},
    {"unique", unique},
    {"min", extreme<false>},
    {"max", extreme<true>},
    {"sum", sum},
    {"batch", batch},
};

}  // namespace

Builtin find_sequence_filter(std::string_view name) { return find_named(kSequenceFilters, name); }

}  // namespace moraine::jinja
