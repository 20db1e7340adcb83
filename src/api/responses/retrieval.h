#pragma once

#include "api/fields.h"
#include "api/served_model.h"
#include "api/visit.h"

// The routes of a stored response. Their fields are those of the query, which are all strings.
namespace moraine::responses {

// GET /v1/responses/{id}
Reply retrieve(ServedModel& model, const Fields& query, const Visit& visit);

// DELETE /v1/responses/{id}
Reply erase(ServedModel& model, const Fields& query, const Visit& visit);

// GET /v1/responses/{id}/input_items
Reply list_input_items(ServedModel& model, const Fields& query, const Visit& visit);

}  // namespace moraine::responses
