#pragma once

#include "api/fields.h"
#include "api/route_context.h"
#include "api/served_model.h"

// The routes of a stored response. Their fields are those of the query, which are all strings.
namespace moraine::responses {

// GET /v1/responses/{id}
Reply retrieve(ServedModel& model, const Fields& query, const RouteContext& context);

// DELETE /v1/responses/{id}
Reply erase(ServedModel& model, const Fields& query, const RouteContext& context);

// GET /v1/responses/{id}/input_items
Reply list_input_items(ServedModel& model, const Fields& query, const RouteContext& context);

}  // namespace moraine::responses
