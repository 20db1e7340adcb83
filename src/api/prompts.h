#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "api/fields.h"
#include "api/served_model.h"
#include "api/task.h"

namespace moraine {

// The "prompt" of a completion: a string, a list of token ids, or a list of either.
std::vector<Prompt> read_prompts(const ServedModel& model, const Fields& request);

// The one prompt of a chat: render_chat(), then encode_chat().
Prompt read_chat_prompt(const ServedModel& model, const Fields& request);

// The "messages" and "tools" of a request, through the model's template. A template with no place for tools
// is an error only where the model could be asked to call one.
std::string render_chat(const ServedModel& model, const Fields& request, bool may_call_tools);

// Never adds a BOS to the one that the template wrote.
std::vector<Token> encode_chat(const Tokenizer& tokenizer, std::string_view text, bool add_special_tokens);

// The 400 of a request that does not fit the model. Proxies and agents look for its first words.
[[noreturn]] void reject_length(const ServedModel& model, std::string_view complaint);

}  // namespace moraine
