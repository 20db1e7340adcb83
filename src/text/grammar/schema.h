#pragma once

#include <map>
#include <string>
#include <vector>

#include "text/grammar/references.h"

namespace moraine::grammar {

// A JSON Schema, read one value at a time, so that it may refer to itself. It borrows its arguments. An Error
// says where in the schema its cause is.
class Schema {
 public:
  Schema(const Json& root, Budget& budget);

  // A value must have one of these.
  const Shapes& shapes_of(const AllOf& all, Reading reading);

  // What is left of the shapes if they must satisfy `schema` too.
  Shapes narrowed(Shapes shapes, const Json& schema, Reading reading, int depth = 0);

  Patterns& patterns() { return patterns_; }
  Budget& budget() { return budget_; }

  // Such as "#/properties/age".
  std::string place_of(const Json& part) const;
  [[noreturn]] void fail(const Json& part, std::string_view complaint) const;

 private:
  Shapes combined(Shapes shapes, const Json& schema, Reading reading, int depth);
  Shapes branched(const Shapes& shapes, const Json& schema, const char* keyword, Reading reading, int depth);
  void require_discriminator(Shapes& shapes, const Json& schema);
  const Json& list_in(const Json& schema, const char* keyword) const;
  const Json& target_of(const Json& reference);

  const Json& root_;
  Draft draft_;
  Budget& budget_;
  References references_;
  Patterns patterns_;
  std::map<AllOf, Shapes> sure_shapes_;
  std::map<AllOf, Shapes> possible_shapes_;
};

}  // namespace moraine::grammar
