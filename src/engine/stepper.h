#pragma once

#include <functional>
#include <memory>
#include <string>

#include "engine/drafting/drafter.h"
#include "engine/ranks/crew.h"
#include "engine/scheduling/groups.h"

namespace moraine {

// Takes requests through steps: schedule, run, accept, draft, deliver. It belongs to one thread.
//
// A GPU would idle through most of that. So a step may be scheduled while the one before runs, and started
// before that one's outputs are delivered; it is then still running when step() returns.
class Stepper {
 public:
  Stepper(Crew& crew, const EngineOptions& options);

  void add(Sequence sequence) { groups_.add(std::move(sequence)); }

  // Ignores an id that is not here.
  void remove(RequestId id);

  bool is_idle() const { return groups_.is_idle() && running_.empty(); }

  // Calls `on_change` whenever stats() have changed, and always before a sink hears of it.
  void step(const std::function<void()>& on_change);

  void fail_all(const std::string& reason);

  // Forgets the running step, which a lost rank or device will never end.
  void abandon_step() { running_.clear(); }

  // Without the crew's part.
  EngineStats stats();

 private:
  struct Delivery {
    Sequence* sequence;
    Output output;
  };

  void start_scheduled(const std::function<void()>& on_change);
  bool can_schedule_ahead() const;
  void accept(std::span<const Chunk> chunks, std::span<Answer> answers, bool is_ahead,
              std::vector<Delivery>& deliveries);
  void settle_and_draft();
  void deliver(std::vector<Delivery>& deliveries, bool is_ahead, const std::function<void()>& on_change);

  Crew& crew_;
  Groups groups_;
  std::unique_ptr<Drafter> drafter_;
  bool overlaps_;
  std::vector<std::vector<Chunk>> running_;  // by group, or empty. A sequence that has left since is null.
  EngineStats totals_;
};

}  // namespace moraine
