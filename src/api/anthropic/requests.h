#pragma once

#include "api/job.h"
#include "api/served_model.h"
#include "api/translation/node.h"

namespace moraine::anthropic {

// /v1/messages
Job read_message(ServedModel& model, const Node& request);

// /v1/messages/count_tokens
Reply count_tokens(ServedModel& model, const Node& request);

}  // namespace moraine::anthropic
