#pragma once

#include <map>

#include "text/grammar/schema.h"

namespace moraine::grammar {

// The shapes that are written for a value. They are plain: conditions are decided, what a value must not be
// is taken out of them, and an "enum" holds only what is valid.
class Alternatives {
 public:
  explicit Alternatives(Schema& schema) : schema_(schema) {}

  // An Error if "oneOf" or "not" leaves nothing of a lone schema, which is seldom what the schema's author
  // meant.
  const Shapes& of(const AllOf& all);

 private:
  const Shapes& plain_shapes(const AllOf& all);
  Shapes made_plain(Shapes open);
  Shapes decided(Shape shape);
  Shapes without_excluded(Shape shape);
  Shapes without(Shape ours, const Shape& theirs);
  bool may_exist(const AllOf& all);
  bool drop_empty_types(Shape& shape);

  Schema& schema_;
  std::map<AllOf, Shapes> shapes_;
  int depth_ = 0;  // of made_plain()
};

}  // namespace moraine::grammar
