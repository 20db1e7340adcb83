#include "api/translation/signature.h"

#include <fmt/core.h>

#include "base/json.h"

namespace moraine {
namespace {

class SignatureReader {
 public:
  explicit SignatureReader(std::string_view signature) : rest_(signature) {}

  Json members() {
    Json properties = Json::object();
    Json required = Json::array();
    while (!rest_.empty() && !skip("}")) {
      const std::string name = word();
      if (!skip("?")) required.push_back(name);
      properties[name] = skip(":") ? type() : Json{{"type", "string"}};
      skip(" ");
    }
    return {{"type", "object"},
            {"properties", properties},
            {"required", required},
            {"additionalProperties", false}};
  }

 private:
  Json type() {
    const Json one = item_type();
    return skip("[]") ? Json{{"type", "array"}, {"items", one}} : one;
  }

  Json item_type() {
    if (skip("{}")) return {{"type", "object"}};
    if (skip("{")) return members();
    const std::string first = word();
    if (first == "string" || first == "integer" || first == "number" || first == "boolean") {
      return {{"type", first}};
    }
    Json choices = Json::array({first});
    while (skip("|")) choices.push_back(word());
    return {{"type", "string"}, {"enum", choices}};
  }

  std::string word() {
    const std::string_view word = rest_.substr(0, rest_.find_first_of(" ?:|[}"));
    rest_.remove_prefix(word.size());
    return std::string(word);
  }

  bool skip(std::string_view mark) {
    if (!rest_.starts_with(mark)) return false;
    rest_.remove_prefix(mark.size());
    return true;
  }

  std::string_view rest_;
};

}  // namespace

std::string describe_screen(const Fields& tool, std::string_view width_key, std::string_view height_key) {
  const std::optional<int> width = tool.integer(width_key, 1);
  return width
             ? fmt::format(" The screen has {} x {} pixels.", *width, tool.integer(height_key, 1).value_or(0))
             : "";
}

Json parameters_of_signature(std::string_view signature) { return SignatureReader(signature).members(); }

}  // namespace moraine
