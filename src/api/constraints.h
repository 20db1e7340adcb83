#pragma once

#include "api/fields.h"
#include "api/served_model.h"
#include "api/task.h"

namespace moraine {

// Holds the task's choices to the request's format of the answer, and to its forced or strict calls, if it
// asks for any. `prompt` is the text of a chat's.
void constrain(Task& task, const ServedModel& model, const Fields& request, std::string_view prompt = {});

}  // namespace moraine
