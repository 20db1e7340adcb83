#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace moraine {

// The JSON types that a schema allows a value, as far as they decide how to read one that has no quotes.
struct ArgumentTypes {
  bool string = false;
  bool null = false;
  bool boolean = false;
  bool number = false;
  bool array = false;
  bool object = false;

  bool operator==(const ArgumentTypes&) const = default;

  // Whether a value that starts so is a string, however it goes on.
  bool settles_on_string(std::string_view start) const;

  // The value as JSON. What is neither JSON nor its Python spelling is a string.
  std::string to_json(std::string_view value) const;
};

// The tools of one request. Cheap to copy.
class DeclaredTools {
 public:
  DeclaredTools() = default;
  explicit DeclaredTools(const Json& tools);  // a list in OpenAI's form

  bool has(std::string_view name) const;
  std::vector<std::string_view> names() const;

  // Follows $ref, anyOf, oneOf and allOf. Where the schema does not say, every type is allowed.
  ArgumentTypes types_of(std::string_view tool, std::string_view parameter) const;

 private:
  struct Schemas;
  std::shared_ptr<const Schemas> schemas_;
};

// What stands between the quotes of a JSON string.
std::string json_escaped(std::string_view text);

// The value of a JSON text, if it is a string.
std::optional<std::string> json_string_in(std::string_view text);

bool is_json_object(std::string_view text);

// The object that a call's arguments spell, or else one that holds them as text, under Anthropic's key for
// that.
Json arguments_as_object(std::string_view arguments);

}  // namespace moraine
