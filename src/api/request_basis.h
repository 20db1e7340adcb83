#pragma once

#include <string>

#include "api/fields.h"
#include "api/served_model.h"

namespace moraine {

// The lora_id of the adapter with that name, or 0 for the base or no name. Any other is a 404.
int require_model(const ServedModel& model, const std::string& name);

// What all the engine's requests for one call share, whether they generate or pool: adapter, salt and
// priority.
Request read_request_basis(const ServedModel& model, const Fields& request);

// The "model" of the reply: the adapter, or the first name of the base.
std::string answering_name(const ServedModel& model, const Fields& request);

}  // namespace moraine
