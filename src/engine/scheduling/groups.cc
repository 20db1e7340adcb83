#include "engine/scheduling/groups.h"

#include <algorithm>
#include <limits>

namespace moraine {
namespace {

// In tokens to compute. A sequence's output is not known yet, and counts as this many.
constexpr int kTokensPerSequence = 64;

int64_t cost_of(const Sequence& sequence, const Scheduler& group) {
  return group.backlog_tokens() + int64_t{kTokensPerSequence} * group.num_sequences() -
         group.num_cached_tokens(sequence);
}

}  // namespace

Groups::Groups(int count, const Scheduler::Settings& settings) : last_chosen_(count - 1) {
  schedulers_.reserve(count);
  for (int group = 0; group < count; ++group) schedulers_.emplace_back(settings);
}

// Equals take turns, so that a quiet server fills all its caches.
void Groups::add(Sequence sequence) {
  const size_t first = last_chosen_ + 1;
  int64_t least = std::numeric_limits<int64_t>::max();
  for (size_t turn = 0; turn < schedulers_.size() && schedulers_.size() > 1; ++turn) {
    const size_t group = (first + turn) % schedulers_.size();
    if (const int64_t cost = cost_of(sequence, schedulers_[group]); cost < least) {
      least = cost;
      last_chosen_ = group;
    }
  }
  schedulers_[last_chosen_].add(std::move(sequence));
}

void Groups::remove(RequestId id) {
  for (Scheduler& scheduler : schedulers_) scheduler.remove(id);
}

bool Groups::is_idle() const { return std::ranges::all_of(schedulers_, &Scheduler::is_idle); }

}  // namespace moraine
