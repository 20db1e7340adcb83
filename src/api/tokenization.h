#pragma once

#include "api/fields.h"
#include "api/reply.h"
#include "api/served_model.h"

// The routes that ask the tokenizer and not the model.
namespace moraine {

Reply tokenize(ServedModel& model, const Fields& request);
Reply detokenize(ServedModel& model, const Fields& request);
Reply tokenizer_info(ServedModel& model, const Fields& request);

}  // namespace moraine
