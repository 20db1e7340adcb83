#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "text/grammar/language.h"
#include "text/grammar/shape.h"
#include "text/grammar/spelling.h"

namespace moraine::grammar {

// How values are written: as JSON, or as GemmaObjectReader reads them.
class Notation {
 public:
  Notation() = default;

  // For JSON that stands before `closing_tag`, which no string may hold.
  static Notation json_without(std::string_view closing_tag) { return {true, closing_tag}; }
  static Notation gemma(std::string_view quote) { return {false, quote}; }

  bool is_json() const { return is_json_; }
  std::string_view quote() const { return is_json_ ? "\"" : forbidden_; }
  std::string_view key_quote() const { return is_json_ ? "\"" : ""; }
  Escapes escapes() const { return is_json_ ? Escapes::json : Escapes::none; }

  Language forbidden_strings(Budget& budget) const;

  // Strings that are sure to be none of those. It has few states, as it goes by the start of a closing tag.
  Language safe_strings(Budget& budget) const;

  // Those that a property may have if the schema does not list it.
  Language free_keys(Budget& budget) const;

  // What stands between the key quotes. Both throw an Error for what has no spelling.
  std::string spell_key(const std::string& key) const;
  std::string spell_value(const Json& value) const;

  // JSON keeps the schema's. Gemma sees and writes properties sorted by name.
  void put_in_order(std::vector<ObjectShape::Property>& properties) const;

 private:
  Notation(bool is_json, std::string_view forbidden) : is_json_(is_json), forbidden_(forbidden) {}

  bool is_json_ = true;
  std::string_view forbidden_;
};

}  // namespace moraine::grammar
