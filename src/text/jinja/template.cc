#include "text/jinja/template.h"

#include "base/error.h"
#include "base/json.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/parser.h"
#include "text/jinja/printing.h"

namespace moraine::jinja {
namespace {

Value to_value(const Json& json) {
  const Recursion recursion;
  switch (json.type()) {
    case Json::value_t::boolean: return Value::boolean(json.get<bool>());
    case Json::value_t::number_integer: return Value::integer(json.get<int64_t>());
    case Json::value_t::number_unsigned: return Value::integer(json.get<uint64_t>());
    case Json::value_t::number_float: return Value::floating(json.get<double>());
    case Json::value_t::string: return Value::string(json.get_ref<const std::string&>());
    case Json::value_t::array: {
      check_item_count(json.size());
      List items;
      for (const Json& item : json.get_ref<const Json::array_t&>()) items.push_back(to_value(item));
      return Value::list(std::move(items));
    }
    case Json::value_t::object: {
      Dict entries;
      for (const auto& [key, item] : json.get_ref<const Json::object_t&>()) {
        entries.set(Value::string(key), to_value(item));
      }
      return Value::dict(std::move(entries));
    }
    default: return Value::none();
  }
}

}  // namespace

Template::Template(std::string_view source) {
  if (source.size() > kMaxSourceBytes) throw Error("it is longer than {} MiB", kMaxSourceBytes >> 20);
  body_ = std::make_shared<const Body>(parse(source));
}

std::string Template::render(const Json& variables, std::time_t now, int64_t max_steps) const {
  const Budget budget(max_steps);
  return interpret(*body_, to_value(variables).as_dict(), now);
}

std::string tojson(const Json& json) { return to_json(to_value(json)); }

}  // namespace moraine::jinja
