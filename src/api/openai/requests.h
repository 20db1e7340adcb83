#pragma once

#include "api/fields.h"
#include "api/job.h"
#include "api/params/constraints.h"
#include "api/served_model.h"

namespace moraine::openai {

// /v1/completions
Job read_completion(ServedModel& model, const Fields& given);

// /v1/chat/completions
Job read_chat_completion(ServedModel& model, const Fields& request);

// What a chat that stands for another protocol's request cannot say in its fields.
struct ChatTerms {
  bool cuts_limit_to_fit = false;
  ParameterOverrides parameters;
};

Job read_chat_on_terms(ServedModel& model, const Fields& given, const ChatTerms& terms);

}  // namespace moraine::openai
