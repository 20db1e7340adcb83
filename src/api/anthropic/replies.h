#pragma once

#include <memory>
#include <string>

#include "api/anthropic/tools.h"
#include "api/job.h"

namespace moraine::anthropic {

std::unique_ptr<ReplyWriter> message_writer(std::string model, Toolsets toolsets, const Task& task);

}  // namespace moraine::anthropic
