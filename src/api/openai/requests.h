#pragma once

#include "api/fields.h"
#include "api/job.h"
#include "api/served_model.h"

namespace moraine::openai {

// /v1/completions
Job read_completion(ServedModel& model, const Fields& request);

// /v1/chat/completions
Job read_chat_completion(ServedModel& model, const Fields& request);

}  // namespace moraine::openai
