// What Jinja calls tests: `value is odd`, `value is divisibleby(3)`.
#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace moraine::jinja {
namespace {

using Self = const Value&;

bool has_remainder(Self self, Self divisor, int remainder) {
  return equal(find_operator("%")(self, divisor), Value::integer(remainder));
}

// An undefined value has a length, items and a call, though the last two only fail.
bool is_iterable(Self self) {
  return self.is(Kind::undefined) || self.is(Kind::string) || self.is(Kind::list) || self.is(Kind::dict);
}

bool is_callable(Self self) {
  return self.is(Kind::undefined) || self.is(Kind::method) ||
         (self.is(Kind::object) && self.as_object().is_callable());
}

bool is_same(Self self, Self other) {
  if (self.kind() != other.kind()) return false;
  if (self.is(Kind::list)) return &self.as_list() == &other.as_list();
  if (self.is(Kind::dict)) return &self.as_dict() == &other.as_dict();
  return equal(self, other);
}

bool is_filter_name(Self self) {
  return find_scalar_filter(self.as_string()) != nullptr || find_sequence_filter(self.as_string()) != nullptr;
}

constexpr Named<bool (*)(Self)> kUnaryTests[] = {
    {"defined", [](Self self) { return !self.is(Kind::undefined); }},
    {"undefined", [](Self self) { return self.is(Kind::undefined); }},
    {"none", [](Self self) { return self.is(Kind::none); }},
    {"string", [](Self self) { return self.is(Kind::string); }},
    {"mapping", [](Self self) { return self.is(Kind::dict); }},
    {"boolean", [](Self self) { return self.is(Kind::boolean); }},
    {"true", [](Self self) { return self.is(Kind::boolean) && self.truthy(); }},
    {"false", [](Self self) { return self.is(Kind::boolean) && !self.truthy(); }},
    {"integer", [](Self self) { return self.is(Kind::integer); }},
    {"float", [](Self self) { return self.is(Kind::floating); }},
    {"number", [](Self self) { return self.is_number(); }},
    {"iterable", is_iterable},
    {"sequence",
     [](Self self) { return self.is(Kind::list) ? self.is_indexable_list() : is_iterable(self); }},
    {"callable", is_callable},
    {"escaped", [](Self self) { return self.flavor() == Flavor::markup; }},
    {"odd", [](Self self) { return has_remainder(self, Value::integer(2), 1); }},
    {"even", [](Self self) { return has_remainder(self, Value::integer(2), 0); }},
    {"lower", [](Self self) { return call_method(stringify(self), "islower", {}).truthy(); }},
    {"upper", [](Self self) { return call_method(stringify(self), "isupper", {}).truthy(); }},
    {"filter", is_filter_name},
};

constexpr Named<bool (*)(Self, Self)> kBinaryTests[] = {
    {"sameas", is_same},
    {"divisibleby", [](Self self, Self divisor) { return has_remainder(self, divisor, 0); }},
};

// The other tests are comparisons, by one name or another.
constexpr Named<const char*> kComparisons[] = {
    {"equalto", "=="}, {"eq", "=="},         {"==", "=="}, {"ne", "!="}, {"!=", "!="}, {"lessthan", "<"},
    {"lt", "<"},       {"<", "<"},           {"le", "<="}, {"<=", "<="}, {"gt", ">"},  {">", ">"},
    {"ge", ">="},      {"greaterthan", ">"}, {">=", ">="}, {"in", "in"},
};

}  // namespace

bool apply_test(std::string_view name, const Value& self, const Arguments& arguments) {
  if (const auto test = find_named(kUnaryTests, name)) {
    arguments.bind();
    return test(self);
  }
  const auto test = find_named(kBinaryTests, name);
  const char* symbol = find_named(kComparisons, name);
  if (test == nullptr && symbol == nullptr) throw Error("the test '{:.100}' is not supported", name);
  if (arguments.positional.size() != 1) throw Error("the test '{}' takes one argument", name);
  const Value& other = arguments.positional[0];
  return test != nullptr ? test(self, other) : find_operator(symbol)(self, other).truthy();
}

}  // namespace moraine::jinja
