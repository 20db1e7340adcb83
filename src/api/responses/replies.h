#pragma once

#include <memory>

#include "api/job.h"
#include "api/responses/tools.h"
#include "api/served_model.h"

namespace moraine::responses {

std::unique_ptr<ReplyWriter> response_writer(const ServedModel& model, const Fields& request, Toolbox toolbox,
                                             const Task& task);

}  // namespace moraine::responses
