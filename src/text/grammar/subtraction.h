#pragma once

#include <functional>

#include "text/grammar/schema.h"

namespace moraine::grammar {

// Narrower shapes of `ours`, one for each way in which a value can fail `theirs`. Ways that would take a
// property that `ours` does not write, or that no shape can express, are left out. `may_exist` need only be
// right where it says no.
Shapes subtract(Schema& schema, Shape ours, const Shape& theirs,
                const std::function<bool(const AllOf&)>& may_exist);

}  // namespace moraine::grammar
