#pragma once

#include <span>
#include <vector>

#include "engine/scheduling/scheduler.h"

namespace moraine {

// A scheduler for each data-parallel group, and the choice among them.
class Groups {
 public:
  Groups(int count, const Scheduler::Settings& settings);

  // To the group that will be done with its prompt first: one that has its prefix, unless that is far busier.
  void add(Sequence sequence);

  // Ignores an id that is not here.
  void remove(RequestId id);

  bool is_idle() const;
  std::span<Scheduler> schedulers() { return schedulers_; }

 private:
  std::vector<Scheduler> schedulers_;
  size_t last_chosen_;
};

}  // namespace moraine
