#pragma once

#include <string_view>

#include "text/grammar/rule_set.h"

namespace moraine::grammar {

// Both take all of each other's syntax, but for this. In llama.cpp's, \x has two digits, a dot always stands
// for any character, and a rule's last definition counts. In xgrammar's, which is vLLM's and SGLang's, \x
// takes all the digits that follow, and a dot may be part of a name.
enum class GbnfDialect { llama_cpp, xgrammar };

// The texts of the rule `root`. An Error gives the line of a mistake.
RuleSet parse_gbnf(std::string_view grammar, GbnfDialect dialect);

// And not like Lark, since vLLM takes both in one field.
bool looks_like_gbnf(std::string_view grammar);

}  // namespace moraine::grammar
