#pragma once

#include <vector>

#include "api/fields.h"

namespace moraine {

// The request, in which a field is also found under the names that other servers and routes have for it. Two
// names with different values are an error.
Fields with_synonyms(const Fields& request);

// The request, and the objects in it where Ollama and SGLang put its sampling fields.
std::vector<Fields> holders_of_settings(const Fields& request);

// llama.cpp and Ollama ask for the rest of the context with a limit below 0.
bool lifts_token_limit(const Fields& request);

}  // namespace moraine
