#pragma once

#include <unordered_map>
#include <vector>

#include "engine/execution/executor.h"
#include "engine/scheduling/scheduled_step.h"

namespace moraine {

// While nothing is drafted, the head only fills its cache, and reading its weights for a token or two costs
// as much as for a dozen. So the model's states wait here, and go through the head together.
//
// No row waits beyond the end of its block, which others may then share.
class HeadBacklog {
 public:
  explicit HeadBacklog(Executor& executor);

  // Takes the rows of the step that has just run, if they are few, and each has drawn a token.
  bool take(const Batch& batch);

  // Runs the head on all that waits. Sequences that are not in the batch have ended, or will start over.
  void catch_up(const Batch& batch);

 private:
  struct Rows {
    Range positions;
    std::vector<float> states;
  };

  Executor& executor_;
  const Capacity& capacity_;
  int most_rows_;
  int num_rows_ = 0;
  std::unordered_map<RequestId, Rows> waiting_;
};

}  // namespace moraine
