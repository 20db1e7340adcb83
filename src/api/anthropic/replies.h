#pragma once

#include <memory>
#include <string>

#include "api/job.h"

namespace moraine::anthropic {

std::unique_ptr<ReplyWriter> message_writer(std::string model, const Task& task);

}  // namespace moraine::anthropic
