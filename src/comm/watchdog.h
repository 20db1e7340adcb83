#pragma once

#include <chrono>
#include <future>
#include <string>
#include <thread>
#include <vector>

#include "comm/communicator.h"
#include "comm/process.h"

namespace moraine {

// Exchanges heartbeats with some ranks, on a thread of its own, and fails the communicator when one is lost.
// A step may rightly take minutes, and the rank that is waited for may itself be waiting, so waits alone
// could tell neither that a rank is lost nor which.
class Watchdog {
 public:
  struct Peer {
    int rank = 0;
    std::string name;
    Process process;              // if it is on this machine, where its end is seen at once
    bool may_be_stopped = false;  // and is then waited for, until it goes on or ends
  };

  // `after_failure` is called once the communicator has failed, for whatever reason.
  Watchdog(Communicator& communicator, std::vector<Peer> peers, std::chrono::milliseconds timeout,
           std::function<void()> after_failure);
  ~Watchdog();

 private:
  struct Pulse {
    Communicator::Transfer receipt;
    std::optional<Communicator::Transfer> unsent;
    int num_silent_beats = 0;
  };

  void check(const Peer& peer, Pulse& pulse);

  Communicator& communicator_;
  std::vector<Peer> peers_;
  std::chrono::milliseconds timeout_;
  std::promise<void> stop_;
  std::jthread thread_;
};

}  // namespace moraine
