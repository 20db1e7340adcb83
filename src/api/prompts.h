#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "api/fields.h"
#include "api/params/truncation.h"
#include "api/served_model.h"
#include "api/task.h"

namespace moraine {

// The "prompt" of a completion: a string, a list of token ids, or a list of either.
std::vector<Prompt> read_prompts(const ServedModel& model, const Fields& request, Truncation truncation);

// The "messages" and "tools" of a request, through the model's template, with their images.
Prompt read_chat_prompt(const ServedModel& model, const ImageReader& images, const Fields& request,
                        Truncation truncation = {});

// The text that the output continues, if any, once the template has accepted the messages.
std::string continued_text(const Fields& request);

// How to read the answer to that prompt.
OutputRules read_output_rules(const ServedModel& model, const Fields& request, const Prompt& prompt);

// The tokens of a text, to count them. It may be longer than the context, but a huge one is refused.
std::vector<Token> tokenize_text(const ServedModel& model, std::string_view text, bool add_special_tokens,
                                 const Tokenizer::TokenFilter& is_meant = {});

// The same for the prompt of a chat. Decodes no image, and lets a template leave the tools out.
std::vector<Token> tokenize_chat(const ServedModel& model, const ImageReader& images, const Fields& request);

// The 400 of a request that does not fit the model. Proxies and agents look for its first words.
[[noreturn]] void reject_length(const ServedModel& model, std::string_view complaint);

}  // namespace moraine
