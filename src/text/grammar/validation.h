#pragma once

#include "text/grammar/schema.h"

// What can be told of a schema's values without writing any.
namespace moraine::grammar {

bool is_valid(Schema& schema, const AllOf& all, const Json& value, Reading reading);
bool is_valid(Schema& schema, const Shape& shape, const Json& value, Reading reading);

// Those of the shape's "enum" that surely satisfy the rest of it.
std::vector<const Json*> valid_values(Schema& schema, const Shape& shape);

// Whether nothing that is surely `ours` is possibly `theirs`. False where that cannot be shown.
bool are_disjoint(Schema& schema, const Shape& ours, const Shape& theirs);

}  // namespace moraine::grammar
