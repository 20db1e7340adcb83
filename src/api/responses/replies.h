#pragma once

#include <functional>
#include <memory>

#include "api/job.h"
#include "api/responses/tools.h"
#include "api/served_model.h"

namespace moraine::responses {

struct ResponseForm {
  Toolbox toolbox;
  bool is_compaction = false;  // the answer is a summary, which goes in a compaction item

  // Gets the finished response before the client does. Empty if it is not to be stored.
  std::function<void(const Json& response)> store;
};

std::unique_ptr<ReplyWriter> response_writer(const ServedModel& model, const Fields& request,
                                             ResponseForm form, const Task& task);

}  // namespace moraine::responses
