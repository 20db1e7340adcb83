#include "text/jinja/formatting.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace moraine::jinja {
namespace {

constexpr int64_t kMaxPrecision = 1000;

// How to print one value, in either of Python's two notations.
struct Spec {
  std::string_view fill = " ";
  char align = 0;  // one of "<>^=", or 0 for the type's own
  char sign = 0;
  bool alternate = false;
  int64_t width = 0;
  char grouping = 0;
  int64_t precision = -1;
  char type = 0;
};

bool is_one_of(char letter, std::string_view letters) {
  return letters.find(letter) != std::string_view::npos;
}

// Removes and returns the first byte if it is one of `letters`; 0 otherwise.
char take_one_of(std::string_view& text, std::string_view letters) {
  return !text.empty() && is_one_of(text.front(), letters) ? take_first(text).front() : '\0';
}

int64_t take_number(std::string_view& text) {
  int64_t number = 0;
  while (const char digit = take_one_of(text, "0123456789")) {
    number = std::min<int64_t>(number * 10 + (digit - '0'), kMaxStringBytes + 1);
  }
  return number;
}

std::string_view take_until(std::string_view& text, std::string_view stops) {
  const std::string_view taken = text.substr(0, text.find_first_of(stops));
  text.remove_prefix(taken.size());
  return taken;
}

std::string unsigned_digits(const Value& number, const Spec& spec) {
  if (number.is_integral() && (spec.type == 0 || is_one_of(spec.type, "dxXob"))) {
    const Integer value = number.as_integer();
    const auto magnitude = static_cast<unsigned __int128>(value);
    const std::string format = {'{', ':', spec.type == 0 ? 'd' : spec.type, '}'};
    return fmt::format(fmt::runtime(format), value < 0 ? -magnitude : magnitude);
  }
  const double magnitude = std::abs(number.as_float());
  if (spec.precision > kMaxPrecision) throw Error("a precision above {} is not supported", kMaxPrecision);
  const int precision = spec.precision < 0 ? 6 : static_cast<int>(spec.precision);
  if (spec.type == 0) {
    if (spec.precision < 0) return repr(Value::floating(magnitude));
    const std::string text = fmt::format("{:.{}g}", magnitude, precision);
    return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
  }
  if (spec.type == '%') return fmt::format("{:.{}f}%", magnitude * 100, precision);
  if (!is_one_of(spec.type, "eEfFgG")) {
    throw Error("cannot format '{}' as '{}'", number.type_name(), spec.type);
  }
  return fmt::format(fmt::runtime(std::string("{:.{}") + spec.type + '}'), magnitude, precision);
}

std::string aligned(const std::string& prefix, std::string_view body, const Spec& spec, char default_align) {
  const int64_t room = std::max<int64_t>(0, spec.width - std::ssize(prefix) - count_characters(body));
  const char align = spec.align == 0 ? default_align : spec.align;
  if (align == '=') return prefix + pad(body, room, 0, spec.fill);
  const int64_t before = align == '<' ? 0 : room / (align == '^' ? 2 : 1);
  return pad(prefix + std::string(body), before, room - before, spec.fill);
}

std::string format_number(const Value& number, const Spec& spec) {
  std::string digits = unsigned_digits(number, spec);
  if (spec.grouping != 0) {
    const auto whole = static_cast<int64_t>(std::min(digits.find_first_not_of("0123456789"), digits.size()));
    for (int64_t at = whole - 3; at > 0; at -= 3) digits.insert(at, 1, spec.grouping);
  }
  std::string prefix;
  if (std::signbit(number.as_float())) {
    prefix = '-';
  } else if (is_one_of(spec.sign, "+ ")) {
    prefix = spec.sign;
  }
  if (spec.alternate && is_one_of(spec.type, "xXob")) prefix += {'0', spec.type};
  return aligned(prefix, digits, spec, '>');
}

std::string format_text(std::string_view text, const Spec& spec) {
  return aligned("", spec.precision < 0 ? text : substring(text, 0, spec.precision), spec, '<');
}

Spec take_percent_spec(std::string_view& format) {
  Spec spec{.align = '>'};
  bool zero_padded = false;
  while (const char flag = take_one_of(format, "-+ #0")) {
    if (flag == '-') spec.align = '<';
    if (flag == '+' || flag == ' ') spec.sign = flag;
    spec.alternate |= flag == '#';
    zero_padded |= flag == '0';
  }
  spec.width = take_number(format);
  if (take_one_of(format, ".") != 0) spec.precision = take_number(format);
  spec.type = take_one_of(format, "srcdiuxXoeEfFgG");
  if (spec.type == 0) throw Error("unsupported format character in '%{:.10}'", format);
  if (zero_padded && spec.align == '>' && !is_one_of(spec.type, "src")) {
    spec.fill = "0";
    spec.align = '=';
  }
  return spec;
}

std::string format_percent_field(const Value& value, Spec spec) {
  if (spec.type == 's') return format_text(to_string(value), spec);
  if (spec.type == 'r') return format_text(repr(value), spec);
  if (spec.type == 'c') {
    return format_text(
        value.is_integral() ? encode(static_cast<char32_t>(value.as_index())) : to_string(value), spec);
  }
  if (!is_one_of(spec.type, "diu")) return format_number(value, spec);
  spec.type = 'd';
  return format_number(truncate_to_integer(value), spec);
}

Spec parse_brace_spec(std::string_view text) {
  Spec spec;
  std::string_view after_fill = text;
  const std::string_view fill = take_first(after_fill);
  spec.align = take_one_of(after_fill, "<>^=");
  if (spec.align != 0) {
    spec.fill = fill;
    text = after_fill;
  } else {
    spec.align = take_one_of(text, "<>^=");
  }
  spec.sign = take_one_of(text, "+- ");
  spec.alternate = take_one_of(text, "#") != 0;
  if (take_one_of(text, "0") != 0) {
    spec.fill = "0";
    if (spec.align == 0) spec.align = '=';
  }
  spec.width = take_number(text);
  spec.grouping = take_one_of(text, ",_");
  if (take_one_of(text, ".") != 0) spec.precision = take_number(text);
  spec.type = take_one_of(text, "sdxXobeEfFgG%");
  if (!text.empty()) throw Error("unsupported format specifier '{:.20}'", text);
  return spec;
}

// A field's name is an index if it is all digits.
Value field_key(std::string_view name) {
  std::string_view rest = name;
  const int64_t index = take_number(rest);
  return rest.empty() ? Value::integer(index) : Value::string(name);
}

// Takes "0", "name.key[1]" or nothing from the start of a field.
Value take_field_value(std::string_view& format, const Arguments& arguments, size_t& next_index) {
  const std::string_view name = take_until(format, ".[!:}");
  const Value key = name.empty() ? Value::integer(next_index++) : field_key(name);
  const Value* argument = arguments.keywords.find(key);
  if (key.is_integral() && key.as_index() < std::ssize(arguments.positional)) {
    argument = &arguments.positional[key.as_index()];
  }
  if (argument == nullptr) throw Error("format() has no argument {}", repr(key));
  Value value = *argument;
  while (const char step = take_one_of(format, ".[")) {
    value = step == '.' ? get_attribute(value, Value::string(take_until(format, ".[!:}")))
                        : get_item(value, field_key(take_until(format, "]")));
    take_one_of(format, "]");
  }
  return value;
}

std::string take_brace_field(std::string_view& format, const Arguments& arguments, size_t& next_index) {
  Value value = take_field_value(format, arguments, next_index);
  if (take_one_of(format, "!") != 0) {
    value = take_one_of(format, "rs") == 'r' ? Value::string(repr(value)) : stringify(value);
  }
  const std::string_view spec_text = take_one_of(format, ":") != 0 ? take_until(format, "}") : "";
  if (take_one_of(format, "}") == 0) throw Error("expected '}}' in a format string");
  if (spec_text.empty()) return to_string(value);
  const Spec spec = parse_brace_spec(spec_text);
  if (value.is_number()) return format_number(value, spec);
  if (spec.type != 0 && spec.type != 's') {
    throw Error("cannot format '{}' as '{}'", value.type_name(), spec.type);
  }
  return format_text(value.as_string(), spec);
}

}  // namespace

std::string percent_format(std::string_view format, const Value& values) {
  spend(format.size());
  const std::span<const Value> items =
      values.flavor() == Flavor::tuple ? values.as_list() : std::span(&values, 1);
  size_t num_used = 0;
  std::string out;
  while (true) {
    append(out, take_until(format, "%"));
    if (take_one_of(format, "%") == 0) break;
    if (take_one_of(format, "%") != 0) {
      out += '%';
      continue;
    }
    const Value* value = nullptr;
    if (take_one_of(format, "(") != 0) {
      value = values.as_dict().find(Value::string(take_until(format, ")")));
      take_one_of(format, ")");
    } else if (num_used < items.size()) {
      value = &items[num_used++];
    }
    if (value == nullptr) throw Error("not enough arguments for format string");
    append(out, format_percent_field(*value, take_percent_spec(format)));
  }
  if (num_used < items.size() && !values.is(Kind::dict)) {
    throw Error("not all arguments converted during string formatting");
  }
  return out;
}

std::string brace_format(std::string_view format, const Arguments& arguments) {
  spend(format.size());
  size_t next_index = 0;
  std::string out;
  while (true) {
    append(out, take_until(format, "{}"));
    const char brace = take_one_of(format, "{}");
    if (brace == 0) return out;
    if (take_one_of(format, {&brace, 1}) != 0) {
      out += brace;
    } else if (brace == '{') {
      append(out, take_brace_field(format, arguments, next_index));
    } else {
      throw Error("single '}}' in a format string");
    }
  }
}

}  // namespace moraine::jinja
