#pragma once

#include "api/fields.h"
#include "api/served_model.h"
#include "api/visit.h"

namespace moraine::responses {

// /v1/responses
Outcome read_response(ServedModel& model, const Fields& request, const Visit& visit);

// /v1/responses/input_tokens
Outcome count_tokens(ServedModel& model, const Fields& request, const Visit& visit);

}  // namespace moraine::responses
