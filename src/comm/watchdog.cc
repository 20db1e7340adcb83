#include "comm/watchdog.h"

namespace moraine {

// Silence is counted in beats, not by the clock, so that a rank which was itself held up blames nobody.
constexpr std::chrono::milliseconds kBeat(100);

Watchdog::Watchdog(Communicator& communicator, std::vector<Peer> peers, std::chrono::milliseconds timeout,
                   std::function<void()> after_failure)
    : communicator_(communicator), peers_(std::move(peers)), timeout_(timeout) {
  thread_ = std::jthread([this, stop = stop_.get_future(), after_failure = std::move(after_failure)] {
    std::vector<Pulse> pulses;
    pulses.reserve(peers_.size());
    for (const Peer& peer : peers_) {
      pulses.push_back({communicator_.receive(peer.rank, Channel::heartbeats, {})});
    }
    while (stop.wait_for(kBeat) == std::future_status::timeout) {
      for (size_t i = 0; i < peers_.size(); ++i) check(peers_[i], pulses[i]);
      if (communicator_.has_failed()) return after_failure();
    }
    for (const Pulse& pulse : pulses) communicator_.cancel(pulse.receipt);
  });
}

Watchdog::~Watchdog() { stop_.set_value(); }

void Watchdog::check(const Peer& peer, Pulse& pulse) {
  if (peer.process.ends_within({})) return communicator_.fail(peer.name + " has ended");
  if (peer.may_be_stopped) {
    const bool is_stopped = pulse.num_silent_beats > 0 && peer.process.is_stopped();
    communicator_.suspend_deadlines(is_stopped);
    if (is_stopped) return;
  }

  if (!pulse.unsent || communicator_.poll(*pulse.unsent)) {
    pulse.unsent = communicator_.send(peer.rank, Channel::heartbeats, {});
  }
  ++pulse.num_silent_beats;
  while (communicator_.poll(pulse.receipt)) {
    pulse.num_silent_beats = 0;
    pulse.receipt = communicator_.receive(peer.rank, Channel::heartbeats, {});
  }
  if (pulse.num_silent_beats * kBeat > timeout_) {
    communicator_.fail(fmt::format("{} has been silent for {:g} s (--rank-timeout)", peer.name,
                                   std::chrono::duration<double>(timeout_).count()));
    peer.process.kill();  // a stopped one would never leave by itself
  }
}

}  // namespace moraine
