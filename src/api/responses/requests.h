#pragma once

#include "api/fields.h"
#include "api/job.h"
#include "api/served_model.h"

namespace moraine::responses {

// /v1/responses, with nothing stored between requests
Job read_response(ServedModel& model, const Fields& request);

// /v1/responses/input_tokens
Reply count_tokens(ServedModel& model, const Fields& request);

}  // namespace moraine::responses
