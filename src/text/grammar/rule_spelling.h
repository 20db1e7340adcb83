#pragma once

#include "text/grammar/rule_set.h"
#include "text/grammar/spelling.h"

namespace moraine::grammar {

// A rule for those texts of `rules` that are in `allowed`, all of whose states must accept. The cost grows
// with the cube of their number.
Node spell(Grammar& grammar, const RuleSet& rules, const Language& allowed, Escapes escapes);

}  // namespace moraine::grammar
