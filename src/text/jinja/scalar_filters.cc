// Jinja's filters on a string, a number or any single value.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace moraine::jinja {
namespace {

Value or_default(const Value& self, const Arguments& arguments) {
  const auto [fallback, if_false] = arguments.bind("default_value", "boolean");
  const bool is_missing = self.is(Kind::undefined) || (if_false.truthy() && !self.truthy());
  return is_missing ? fallback.or_else(Value::string("")) : self;
}

std::string indentation(const Value& width) {
  return width.is(Kind::string) ? to_string(width) : pad("", width.as_index(), 0, " ");
}

// transformers' own, which is json.dumps: Jinja's would escape for HTML and sort the keys.
Value tojson(const Value& self, const Arguments& arguments) {
  const auto [ensure_ascii, indent, separators, sort_keys] =
      arguments.bind("ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style{.ensure_ascii = ensure_ascii.truthy(), .sort_keys = sort_keys.truthy()};
  if (indent.is_given()) {
    style.indent = indentation(indent);
    style.item_separator = ',';
  }
  if (separators.is_given()) {
    const Value pair = iterate(separators);
    if (pair.as_list().size() != 2) throw Error("tojson takes two separators");
    style.item_separator = to_string(pair.as_list()[0]);
    style.key_separator = to_string(pair.as_list()[1]);
  }
  return Value::string(to_json(self, style));
}

Value escape(const Value& self, const Arguments& /*arguments*/) {
  return self.flavor() == Flavor::markup ? self : Value::string(escape_html(to_string(self)), Flavor::markup);
}

Value format_filter(const Value& self, const Arguments& arguments) {
  const Value values = arguments.keywords.entries().empty() ? Value::list(arguments.positional, Flavor::tuple)
                                                            : Value::dict(arguments.keywords);
  return Value::string(percent_format(to_string(self), values));
}

Value replace_text(const Value& self, const Arguments& arguments) {
  const auto [from, to, count] = arguments.bind("old", "new", "count");
  return call_method(stringify(self), "replace", {{stringify(from), stringify(to), count}});
}

Value center(const Value& self, const Arguments& arguments) {
  return call_method(stringify(self), "center", {{arguments.bind("width")[0].or_else(Value::integer(80))}});
}

Value indent(const Value& self, const Arguments& arguments) {
  const auto [width, first, blank] = arguments.bind("width", "first", "blank");
  const std::string margin = indentation(width.or_else(Value::integer(4)));
  const Value lines = call_method(self.followed_by("\n"), "splitlines", {});
  std::string out;
  for (const Value& line : lines.as_list()) {
    const bool is_first = &line == lines.as_list().data();
    if (!is_first) append(out, "\n");
    if (is_first ? first.truthy() : blank.truthy() || line.truthy()) append(out, margin);
    append(out, line.as_string());
  }
  return Value::string(out);
}

// Unlike str.title(), this starts a word only after a space, a hyphen or an opening bracket.
Value title(const Value& self, const Arguments& /*arguments*/) {
  const std::string text = to_string(self);
  std::string out;
  bool starts_word = true;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view character = take_first(rest);
    append(out, starts_word ? to_upper(character) : to_lower(character));
    starts_word = is_space(decode(character)) || character.find_first_of("-({[<") == 0;
  }
  return Value::string(out);
}

Value truncate(const Value& self, const Arguments& arguments) {
  const auto [limit, cut_words, end, leeway] = arguments.bind("length", "killwords", "end", "leeway");
  const int64_t size = limit.is_given() ? limit.as_index() : 255;
  const std::string_view ellipsis = end.is_given() ? end.as_string() : "...";
  if (size < count_characters(ellipsis)) throw Error("truncate's length is less than that of its end");
  if (length(self) <= size + (leeway.is_given() ? leeway.as_index() : 5)) return self;
  const std::string_view kept = substring(self.as_string(), 0, size - count_characters(ellipsis));
  return Value::string(cut_words.truthy() ? kept : kept.substr(0, kept.rfind(' '))).followed_by(ellipsis);
}

Value count_words(const Value& self, const Arguments& /*arguments*/) {
  const std::string text = to_string(self);
  spend(text.size());
  int64_t count = 0;
  bool in_word = false;
  for (std::string_view rest = text; !rest.empty();) {
    const char32_t code_point = decode(take_first(rest));
    const bool was_in_word = std::exchange(in_word, is_alphanumeric(code_point) || code_point == '_');
    if (in_word && !was_in_word) ++count;
  }
  return Value::integer(count);
}

// `base` is nothing for a float.
template <typename Number, typename... Base>
std::optional<Number> parse_number(std::string_view text, Base... base) {
  text = strip_right(strip_left(text));
  if (text.starts_with('+')) text.remove_prefix(1);
  const std::string digits = replace(text, "_", "");
  Number number{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base...);
  if (error != std::errc() || end != digits.data() + digits.size()) return std::nullopt;
  return number;
}

std::optional<double> float_of(const Value& value) {
  value.require_defined();
  if (value.is(Kind::string)) return parse_number<double>(value.as_string());
  return value.is_number() ? std::optional(value.as_float()) : std::nullopt;
}

Value to_float(const Value& self, const Arguments& arguments) {
  const auto [fallback] = arguments.bind("default");
  const std::optional<double> number = float_of(self);
  return number ? Value::floating(*number) : fallback.or_else(Value::floating(0));
}

Value to_integer(const Value& self, const Arguments& arguments) {
  const auto [fallback, base_argument] = arguments.bind("default", "base");
  if (self.is_integral()) return truncate_to_integer(self);
  if (self.is(Kind::string)) {
    const int64_t base = base_argument.is_given() ? base_argument.as_index() : 10;
    if (base < 2 || base > 36) throw Error("int's base must be from 2 to 36, not {}", base);
    std::string_view digits = self.as_string();
    if (base == 16 && digits.starts_with("0x")) digits.remove_prefix(2);
    if (const auto number = parse_number<int64_t>(digits, static_cast<int>(base))) {
      return Value::integer(*number);
    }
  }
  const std::optional<double> number = float_of(self);
  return number && std::isfinite(*number) ? truncate_to_integer(Value::floating(*number))
                                          : fallback.or_else(Value::integer(0));
}

Value absolute(const Value& self, const Arguments& /*arguments*/) {
  return std::signbit(self.as_float()) ? negate(self) : add(self, Value::integer(0));
}

Value round(const Value& self, const Arguments& arguments) {
  const auto [precision, method] = arguments.bind("precision", "method");
  const int places = precision.is_given() ? std::clamp<int64_t>(precision.as_index(), -300, 300) : 0;
  const std::string_view direction = method.is_given() ? method.as_string() : "common";
  const double number = self.as_float();
  const double scale = std::pow(10.0, places);
  if (direction == "ceil") return Value::floating(std::ceil(number * scale) / scale + 0.0);  // never -0.0
  if (direction == "floor") return Value::floating(std::floor(number * scale) / scale);
  if (direction != "common") throw Error("round's method must be common, ceil or floor");
  if (places < 0) {
    const double unit = std::pow(10.0, -places);
    const Value rounded = Value::floating(std::nearbyint(number / unit) * unit);
    return self.is_integral() ? truncate_to_integer(rounded) : rounded;
  }
  if (self.is_integral()) return self;
  // Through decimal digits, as Python does: scaling would round twice.
  return Value::floating(parse_number<double>(fmt::format("{:.{}f}", number, places)).value_or(number));
}

using Self = const Value&;
using Args = const Arguments&;

constexpr Named<Builtin> kScalarFilters[] = {
    {"trim", [](Self self, Args args) { return call_method(stringify(self), "strip", args); }},
    {"lower", [](Self self, Args args) { return call_method(stringify(self), "lower", args); }},
    {"upper", [](Self self, Args args) { return call_method(stringify(self), "upper", args); }},
    {"capitalize", [](Self self, Args args) { return call_method(stringify(self), "capitalize", args); }},
    {"string", [](Self self, Args) { return stringify(self); }},
    {"safe", [](Self self, Args) { return Value::string(to_string(self), Flavor::markup); }},
    {"tojson", tojson},
    {"default", or_default},
    {"d", or_default},
    {"escape", escape},
    {"e", escape},
    {"format", format_filter},
    {"replace", replace_text},
    {"center", center},
    {"indent", indent},
    {"title", title},
    {"truncate", truncate},
    {"wordcount", count_words},
    {"int", to_integer},
    {"float", to_float},
    {"abs", absolute},
    {"round", round},
};

}  // namespace

Builtin find_scalar_filter(std::string_view name) { return find_named(kScalarFilters, name); }

Value apply_filter(std::string_view name, const Value& self, const Arguments& arguments) {
  const Recursion recursion;  // map applies filters, itself included
  Builtin filter = find_scalar_filter(name);
  if (filter == nullptr) filter = find_sequence_filter(name);
  if (filter == nullptr) throw Error("the filter '{:.100}' is not supported", name);
  return filter(self, arguments);
}

}  // namespace moraine::jinja
