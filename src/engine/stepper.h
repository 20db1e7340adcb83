#pragma once

#include <functional>
#include <memory>
#include <string>

#include "engine/drafting/drafter.h"
#include "engine/ranks/crew.h"
#include "engine/scheduling/groups.h"

namespace moraine {

// Takes requests through steps: schedule, run, accept, draft, deliver. It belongs to one thread.
class Stepper {
 public:
  Stepper(Crew& crew, const EngineOptions& options);

  Groups& groups() { return groups_; }

  // Calls `on_change` whenever stats() have changed, and always before a sink hears of it.
  void step(const std::function<void()>& on_change);

  void fail_all(const std::string& reason);

  // Without the crew's part.
  EngineStats stats();

 private:
  struct Delivery {
    Sequence* sequence;
    Output output;
  };

  void accept(std::span<const Chunk> chunks, std::span<Answer> answers, std::vector<Delivery>& deliveries);
  void deliver(std::vector<Delivery>& deliveries, const std::function<void()>& on_change);

  Crew& crew_;
  Groups groups_;
  std::unique_ptr<Drafter> drafter_;
  EngineStats totals_;
};

}  // namespace moraine
