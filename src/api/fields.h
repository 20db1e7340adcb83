#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json_fwd.h"
#include "base/token.h"

namespace moraine {

// A view of an object in a request. A null counts as absent. A value of the wrong type, or out of range,
// throws a RequestError that names the field.
class Fields {
 public:
  // `path` is the way to the object from the top, such as messages[2].content[0]; the body has none.
  explicit Fields(const Json& object, std::string path = {});

  // A value that the client put elsewhere. Errors name its `path`.
  struct Alias {
    const Json* value;
    std::string path;
  };
  using Aliases = std::map<std::string, Alias, std::less<>>;

  // The same object, with these in the place of its own fields.
  Fields with(Aliases aliases) const;

  const Json& json() const { return *object_; }
  const std::string& path() const { return path_; }
  std::string path_of(std::string_view key) const;

  const Json* find(std::string_view key) const;
  bool has(std::string_view key) const { return find(key) != nullptr; }

  // Whether the field is there, with another value than the JSON text `usual`.
  bool differs(std::string_view key, std::string_view usual) const;

  std::optional<bool> boolean(std::string_view key) const;
  std::optional<std::string> string(std::string_view key) const;
  std::optional<Fields> object(std::string_view key) const;
  std::optional<int> integer(std::string_view key, int min, int max = std::numeric_limits<int>::max()) const;
  std::optional<uint64_t> bits(std::string_view key) const;  // an integer of 64 bits, signed or not
  std::optional<float> number(std::string_view key, float min,
                              float max = std::numeric_limits<float>::max()) const;

  Fields required_object(std::string_view key) const;
  std::string required_string(std::string_view key) const;

  // The field if it is a string, for the many that are either that or a list.
  const std::string* plain_text(std::string_view key) const;

  // These are empty where the field is absent.
  std::vector<Fields> children(std::string_view key) const;      // a list of objects
  std::vector<std::string> strings(std::string_view key) const;  // a lone string is a list of one
  std::vector<Token> tokens(std::string_view key, int vocab_size) const;
  std::vector<std::pair<Token, double>> numbers_by_token(std::string_view key, int vocab_size) const;

  // Reads `list`, which is somewhere inside the field `key`.
  std::vector<Token> tokens_in(const Json& list, std::string_view key, int vocab_size) const;

  // Throws: `"stream_options.include_usage" must be true or false, not 3`.
  [[noreturn]] void reject(std::string_view key, std::string_view complaint) const;
  [[noreturn]] void reject(std::string_view key, std::string_view expected, const Json& value) const;

 private:
  const Alias* alias_of(std::string_view key) const;

  const Json* object_;
  std::string path_;
  std::shared_ptr<const Aliases> aliases_;
};

}  // namespace moraine
