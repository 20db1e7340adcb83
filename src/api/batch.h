#pragma once

#include <functional>
#include <string_view>

#include "api/served_model.h"

namespace moraine {

struct BatchSummary {
  int num_requests = 0;
  int num_failed = 0;
};

// Answers OpenAI batch JSON Lines, `concurrency` at a time, showing progress. `write` gets one line for each
// line of `input` that is not blank, in the same order, as soon as it and all before it are done.
BatchSummary answer_batch(ServedModel& model, std::string_view input, int concurrency,
                          const std::function<void(std::string_view)>& write);

}  // namespace moraine
