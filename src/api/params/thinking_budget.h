#pragma once

#include <string_view>

#include "api/fields.h"
#include "api/served_model.h"
#include "api/task.h"

namespace moraine {

// Makes a chat's choices close their reasoning at the request's budget, or at once if thinking is off,
// whatever the template made of that. It goes around any constraint that they have.
void limit_thinking(Task& task, const ServedModel& model, const Fields& request, std::string_view prompt);

// The same for "thinking_token_budget" in a completion. Reasoning that a prompt has begun counts too.
void limit_thinking_of_completion(Task& task, const ServedModel& model, const Fields& request);

}  // namespace moraine
