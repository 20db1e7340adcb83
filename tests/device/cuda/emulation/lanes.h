#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <span>
#include <vector>

// The order of work: within a stream or a branch of a graph, and between them.
namespace moraine::emulation {

struct Lane;

// So much of a lane's work.
struct Mark {
  Lane* lane = nullptr;
  int64_t count = 0;

  bool operator==(const Mark&) const = default;
};

struct Lane {
  // Work that returns false is not done yet, and is tried again.
  struct Node {
    std::function<bool()> work = [] { return true; };
    Mark awaited;
  };

  Mark end() { return {this, num_done + std::ssize(pending)}; }

  std::vector<Lane*> awaited_lanes() const {
    std::vector<Lane*> lanes;
    for (const Node& node : pending) {
      Lane* const lane = node.awaited.lane;
      if (lane != nullptr && std::ranges::count(lanes, lane) == 0) lanes.push_back(lane);
    }
    return lanes;
  }

  // With no more of other lanes than that takes, but for the `early` ones, which get as far as they can
  // before each node. Returns whether it got there.
  bool run_to(int64_t count, std::span<Lane* const> early = {}) {
    while (num_done < count) {
      for (Lane* lane : early) lane->run_what_is_ready();
      const Mark awaited = pending.front().awaited;
      if ((awaited.lane != nullptr && !awaited.lane->run_to(awaited.count)) || !run_first()) return false;
    }
    return true;
  }

  void run_what_is_ready() {
    while (!pending.empty()) {
      const Mark awaited = pending.front().awaited;
      if ((awaited.lane != nullptr && awaited.lane->num_done < awaited.count) || !run_first()) return;
    }
  }

  bool run_first() {
    if (!pending.front().work()) return false;
    pending.pop_front();
    ++num_done;
    return true;
  }

  void give_up() {
    num_done = end().count;
    pending.clear();
  }

  std::deque<Node> pending;
  int64_t num_done = 0;
};

}  // namespace moraine::emulation
