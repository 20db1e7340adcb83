#pragma once

#include <map>
#include <memory>
#include <string>

#include "api/fields.h"
#include "api/served_model.h"
#include "api/task.h"

namespace moraine {

// Schemas that functions' arguments must satisfy in the place of those that the model is shown, by name.
using ParameterOverrides = std::map<std::string, std::shared_ptr<const Json>>;

// Holds the task's choices to the request's format of the answer, and to its forced or strict calls, if it
// asks for any. `prompt` is the text of a chat's.
void constrain(Task& task, const ServedModel& model, const Fields& request, std::string_view prompt = {},
               const ParameterOverrides& overrides = {});

}  // namespace moraine
