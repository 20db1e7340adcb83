#pragma once

#include "api/fields.h"
#include "api/route_context.h"
#include "api/served_model.h"

namespace moraine::responses {

// /v1/responses
Outcome read_response(ServedModel& model, const Fields& request, const RouteContext& context);

// /v1/responses/input_tokens
Outcome count_tokens(ServedModel& model, const Fields& request, const RouteContext& context);

}  // namespace moraine::responses
