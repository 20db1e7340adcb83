#pragma once

#include <string_view>

#include "api/fields.h"
#include "engine/request.h"

// The fields of other servers and routes that would change the answer, and are not implemented. Each is an
// error unless its value asks for nothing. Those that cannot change it, such as "user", are in no list.
namespace moraine {

void refuse_what_completions_lack(const Fields& request);
void refuse_what_chats_lack(const Fields& request);
void refuse_what_pooling_lacks(const Fields& request);

// llama.cpp and Ollama can confine the penalties to some of the tokens.
void refuse_partial_penalties(const Fields& request, const SamplingParams& sampling, int max_model_len);

// `neutral` is the JSON value that asks for nothing.
void require_neutral(const Fields& holder, std::string_view field, std::string_view neutral = "null");

}  // namespace moraine
