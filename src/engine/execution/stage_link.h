#pragma once

#include <optional>
#include <vector>

#include "comm/outbox.h"
#include "device/device.h"
#include "platform/options.h"

namespace moraine {

// Carries a step's rows between a rank and its counterparts in the pipeline stages before and after it.
class StageLink {
 public:
  StageLink(Communicator& world, const ParallelOptions& options, const Graph& graph);

  bool is_last() const { return !next_; }

  // Before a pass: waits for its rows, and until those of the pass before have left. The first stage has
  // none.
  std::optional<Binding> receive(int num_tokens);

  // After it, unless this is the last stage. Does not wait.
  void send(Plan& plan, int num_tokens);

 private:
  Communicator& world_;
  int previous_;
  int width_ = 0;  // of what is received
  std::vector<float> received_;
  std::optional<Outbox> next_;
};

}  // namespace moraine
