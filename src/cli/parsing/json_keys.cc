#include "cli/parsing/json_keys.h"

#include "base/json.h"

namespace moraine::cli {

void for_each_key(const Json& object, const std::function<void(const std::string&, const Json&)>& visit) {
  for (const auto& entry : object.items()) {
    if (entry.value().is_object()) {
      for_each_key(entry.value(), [&](const std::string& path, const Json& value) {
        visit(entry.key() + "." + path, value);
      });
    } else if (!entry.value().is_null()) {
      visit(entry.key(), entry.value());
    }
  }
}

bool is_on(const Json& value) {
  if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    return !text.empty() && text != "0" && text != "false" && text != "False" && text != "None";
  }
  return !value.empty() && value != false && value != 0;
}

}  // namespace moraine::cli
