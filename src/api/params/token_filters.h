#pragma once

#include "api/fields.h"
#include "api/served_model.h"
#include "api/task.h"

namespace moraine {

// Holds the task's choices to vLLM's "allowed_token_ids" and "bad_words", on top of the constraint that they
// have.
void filter_tokens(Task& task, const ServedModel& model, const Fields& request);

}  // namespace moraine
