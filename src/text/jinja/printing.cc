#include "text/jinja/printing.h"

#include <cmath>

#include "base/error.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"

namespace moraine::jinja {
namespace {

std::string float_repr(double value) {
  if (std::isnan(value)) return "nan";
  // fmt gives the same shortest digits as Python, and turns to an exponent at the same sizes.
  std::string text = fmt::format("{}", value);
  if (text.find_first_of(".ei") == std::string::npos) text += ".0";
  return text;
}

bool is_plain_ascii(char byte, char quote) {
  return byte >= ' ' && byte <= '~' && byte != '\\' && byte != quote;
}

// Writes `text` between quotes. `escape` spells each character that is not plain ASCII.
template <typename Escape>
void write_quoted(std::string& out, std::string_view text, char quote, const Escape& escape) {
  out += quote;
  while (!text.empty()) {
    size_t run = 0;
    while (run < text.size() && is_plain_ascii(text[run], quote)) ++run;
    append(out, text.substr(0, run));
    text.remove_prefix(run);
    if (text.empty()) break;
    const char32_t code_point = decode(take_first(text));
    switch (code_point) {
      case '\n': out += "\\n"; break;
      case '\r': out += "\\r"; break;
      case '\t': out += "\\t"; break;
      case '\\':
      case '\'':
      case '"': out += {'\\', static_cast<char>(code_point)}; break;
      default: out += escape(code_point);
    }
  }
  out += quote;
}

std::string python_escape(uint32_t code_point) {
  if (is_printable(code_point)) return encode(code_point);
  if (code_point < 0x100) return fmt::format("\\x{:02x}", code_point);
  return code_point < 0x10000 ? fmt::format("\\u{:04x}", code_point) : fmt::format("\\U{:08x}", code_point);
}

std::string json_escape(uint32_t code_point, bool ensure_ascii) {
  if (code_point == '\b') return "\\b";
  if (code_point == '\f') return "\\f";
  if (code_point >= ' ' && !ensure_ascii) return encode(code_point);
  if (code_point < 0x10000) return fmt::format("\\u{:04x}", code_point);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code_point >> 10), 0xDC00 + (code_point & 0x3FF));
}

void write_repr(std::string& out, const Value& value);

void write_list_repr(std::string& out, const Value& list) {
  if (list.flavor() == Flavor::generator) return append(out, "<generator object>");
  const bool is_tuple = list.flavor() == Flavor::tuple;
  const bool is_view = !list.is_indexable_list();
  if (is_view) out.append(list.type_name()).append("(");
  out += is_tuple ? '(' : '[';
  std::string_view separator;
  for (const Value& item : list.as_list()) {
    append(out, std::exchange(separator, ", "));
    write_repr(out, item);
  }
  if (is_tuple && list.as_list().size() == 1) out += ',';
  out += is_tuple ? ')' : ']';
  if (is_view) out += ')';
}

void write_dict_repr(std::string& out, const Dict& dict) {
  out += '{';
  std::string_view separator;
  for (const auto& [key, item] : dict.entries()) {
    append(out, std::exchange(separator, ", "));
    write_repr(out, key);
    out += ": ";
    write_repr(out, item);
  }
  out += '}';
}

void write_repr(std::string& out, const Value& value) {
  const Recursion recursion;
  switch (value.kind()) {
    case Kind::undefined: return append(out, "Undefined");
    case Kind::none: return append(out, "None");
    case Kind::boolean: return append(out, value.truthy() ? "True" : "False");
    case Kind::integer: return append(out, fmt::format("{}", value.as_integer()));
    case Kind::floating: return append(out, float_repr(value.as_float()));
    case Kind::string: {
      const std::string_view text = value.as_string();
      const bool only_single_quotes = text.find('\'') != text.npos && text.find('"') == text.npos;
      return write_quoted(out, text, only_single_quotes ? '"' : '\'', python_escape);
    }
    case Kind::list: return write_list_repr(out, value);
    case Kind::dict: return write_dict_repr(out, value.as_dict());
    case Kind::method:
      return append(out, fmt::format("<built-in method {}>", value.as_list()[1].as_string()));
    case Kind::object: return append(out, value.as_object().repr());
  }
}

class JsonWriter {
 public:
  JsonWriter(std::string& out, const JsonStyle& style) : out_(out), style_(style) {}

  void write(const Value& value) {
    if (value.is(Kind::string)) return write_string(value.as_string());
    if (value.is(Kind::dict)) return write_dict(value);
    if (!value.is_indexable_list()) return append(out_, scalar(value));
    write_items('[', value.as_list(), ']', [&](const Value& item) { write(item); });
  }

 private:
  static std::string scalar(const Value& value) {
    if (value.is(Kind::none)) return "null";
    if (value.is(Kind::boolean)) return value.truthy() ? "true" : "false";
    if (!value.is_number()) throw Error("Object of type {} is not JSON serializable", value.type_name());
    if (std::isnan(value.as_float())) return "NaN";
    if (std::isinf(value.as_float())) return value.as_float() > 0 ? "Infinity" : "-Infinity";
    return repr(value);
  }

  void write_string(std::string_view text) {
    write_quoted(out_, text, '"',
                 [&](char32_t code_point) { return json_escape(code_point, style_.ensure_ascii); });
  }

  void write_dict(const Value& dict) {
    Value keys = iterate(dict);
    if (style_.sort_keys) keys = Value::list(sorted_by(keys.as_list(), keys.as_list()));
    write_items('{', keys.as_list(), '}', [&](const Value& key) {
      write_string(key.is(Kind::string) ? to_string(key) : scalar(key));
      append(out_, style_.key_separator);
      write(get_item(dict, key));
    });
  }

  template <typename WriteItem>
  void write_items(char open, const List& items, char close, const WriteItem& write_item) {
    out_ += open;
    ++depth_;
    for (const Value& item : items) {
      if (&item != items.data()) append(out_, style_.item_separator);
      start_line();
      write_item(item);
    }
    --depth_;
    if (!items.empty()) start_line();
    out_ += close;
  }

  void start_line() {
    if (!style_.indent) return;
    append(out_, "\n");
    append_repeated(out_, *style_.indent, depth_);
  }

  std::string& out_;
  const JsonStyle& style_;
  int depth_ = 0;
};

}  // namespace

std::string to_string(const Value& value) {
  if (value.is(Kind::undefined)) return "";
  if (!value.is(Kind::string)) return repr(value);
  spend_bytes(value.as_string().size());
  return std::string(value.as_string());
}

Value stringify(const Value& value) {
  return value.is(Kind::string) ? value : Value::string(to_string(value));
}

std::string repr(const Value& value) {
  std::string out;
  write_repr(out, value);
  return out;
}

std::string to_json(const Value& value, const JsonStyle& style) {
  std::string out;
  JsonWriter(out, style).write(value);
  return out;
}

}  // namespace moraine::jinja
