#pragma once

#include <map>
#include <string>
#include <vector>

#include "text/grammar/shape.h"

namespace moraine::grammar {

// A JSON Schema, read one value at a time, so that it may refer to itself. It borrows its arguments.
class Schema {
 public:
  Schema(const Json& root, Budget& budget);

  // The alternatives for a value. An Error says where in the schema its cause is.
  const std::vector<Shape>& shapes_of(const AllOf& all);

  // Throws unless what is written for one branch of a "oneOf" is sure to fail the others.
  void require_exclusive_branches(const AllOf& all);

  // Those of the shape's "enum" that satisfy the rest of it.
  std::vector<const Json*> valid_values(const Shape& shape);

  bool accepts(const AllOf& all, const Json& value);

  // What satisfies the patterns, whatever its length.
  const Language& matches_of(const StringShape& string);

  // The same, or the strings in the shape's "enum" if it has one.
  Language strings_of(const Shape& shape);

  // Such as "#/properties/age".
  std::string place_of(const Json& part) const;

 private:
  using Shapes = std::vector<Shape>;

  Shapes narrowed(Shapes shapes, const Json& schema, int depth);
  Shapes branched(const Shapes& shapes, const Json& schema, const char* keyword, int depth);
  const Json& list_in(const Json& schema, const char* keyword) const;
  const Json& target_of(const Json& reference);
  [[noreturn]] void fail(const Json& part, std::string_view complaint) const;

  bool is_valid(const Shape& shape, const Json& value);
  bool accepts(const Shape& shape, const Json& value);

  // Whether nothing that is written for `ours` is valid for `theirs`. False where that cannot be shown.
  bool excludes(const AllOf& ours, const AllOf& theirs, int depth);
  bool excludes(const Shape& ours, const Shape& theirs, int depth);
  bool excludes(const ArrayShape& ours, const ArrayShape& theirs, int depth);
  bool excludes(const ObjectShape& ours, const ObjectShape& theirs, int depth);

  const Json& root_;
  Budget& budget_;
  std::map<AllOf, Shapes> shapes_;
  std::map<const Json*, const Json*> targets_;
  std::map<std::vector<std::string>, Language> matches_;
};

}  // namespace moraine::grammar
