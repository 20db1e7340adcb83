#pragma once

#include <string>

#include "api/fields.h"
#include "api/served_model.h"

namespace moraine {

// The 404 of a name that is neither the model's nor an adapter's.
[[noreturn]] void reject_model_name(const ServedModel& model, const std::string& name);

// Of the adapter that "model" names: 0 if that is the base, or is left out.
int read_lora_id(const ServedModel& model, const Fields& request);

// What all the engine's requests for one call share, whether they generate or pool: adapter, salt and
// priority.
Request read_common_params(const ServedModel& model, const Fields& request);

// The "model" of the reply: the adapter, or the first name of the base.
std::string answering_name(const ServedModel& model, const Fields& request);

}  // namespace moraine
