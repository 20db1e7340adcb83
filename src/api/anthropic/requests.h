#pragma once

#include "api/fields.h"
#include "api/job.h"
#include "api/served_model.h"

namespace moraine::anthropic {

// /v1/messages
Job read_message(ServedModel& model, const Fields& request);

// /v1/messages/count_tokens
Reply count_tokens(ServedModel& model, const Fields& request);

}  // namespace moraine::anthropic
