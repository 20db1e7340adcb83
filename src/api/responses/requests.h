#pragma once

#include "api/job.h"
#include "api/served_model.h"
#include "api/translation/node.h"

namespace moraine::responses {

// /v1/responses, with nothing stored between requests
Job read_response(ServedModel& model, const Node& request);

// /v1/responses/input_tokens
Reply count_tokens(ServedModel& model, const Node& request);

}  // namespace moraine::responses
