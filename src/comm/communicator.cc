#include "comm/communicator.h"

#include <algorithm>
#include <thread>

namespace moraine {
namespace {

using namespace std::chrono_literals;

// Within a step a peer is moments away, and yielding lets it run if it shares our core. After that, naps of
// a small share of the time waited keep an idle rank off the CPU, and add as little to a long wait.
void pause_after(std::chrono::nanoseconds waited) {
  if (waited < 20ms) return std::this_thread::yield();
  std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 64, 5ms));
}

}  // namespace

size_t Communicator::wait(Transfer transfer, std::string_view what, std::chrono::milliseconds patience) {
  constexpr std::chrono::nanoseconds kLongestTurn = 1s;  // in a longer one, the process was stopped
  const auto start = std::chrono::steady_clock::now();
  std::chrono::nanoseconds waited{};
  std::chrono::nanoseconds counted{};
  while (true) {
    throw_if_failed();
    if (const std::optional<size_t> bytes = poll(transfer)) return *bytes;
    const std::chrono::nanoseconds turn = std::chrono::steady_clock::now() - start - waited;
    waited += turn;
    if (!are_deadlines_suspended_) counted += std::min(turn, kLongestTurn);
    if (std::chrono::duration_cast<std::chrono::milliseconds>(counted) > patience) {
      fail(fmt::format("rank {} waited {:g} s for rank {} in {}", rank_, patience.count() / 1e3,
                       transfer.peer, what));
    }
    pause_after(waited);
  }
}

void Communicator::send_message(std::span<const int> peers, Bytes message) {
  const size_t length = message.size();
  std::vector<Transfer> transfers;
  for (const int peer : peers) {
    transfers.push_back(send(peer, Channel::calls, std::as_bytes(std::span(&length, 1))));
    transfers.push_back(send(peer, Channel::calls, message));
  }
  for (const Transfer transfer : transfers) wait(transfer, "the delivery of a message");
}

void Communicator::receive_message(int peer, std::vector<std::byte>& message,
                                   std::chrono::milliseconds patience) {
  size_t length = 0;
  wait(receive(peer, Channel::calls, std::as_writable_bytes(std::span(&length, 1))), "a message", patience);
  message.resize(length);
  wait(receive(peer, Channel::calls, message), "the rest of a message");
}

void Communicator::fail(const std::string& reason) {
  const std::scoped_lock lock(failure_mutex_);
  if (has_failed_) return;
  failure_ = reason;
  has_failed_ = true;
  if (failure_listener_) failure_listener_();
}

void Communicator::throw_if_failed() const {
  if (has_failed_) throw RankFailure("{}", failure_);
}

void Communicator::on_failure(std::function<void()> listener) {
  const std::scoped_lock lock(failure_mutex_);
  failure_listener_ = std::move(listener);
}

}  // namespace moraine
