#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace moraine {

using Bytes = std::span<const std::byte>;

// Messages on one channel, from one rank to another, arrive in the order that they were sent.
enum class Channel : int { calls, heartbeats, first_free };

// The ranks can no longer work together. Nothing recovers from this.
class RankFailure : public Error {
 public:
  using Error::Error;
};

// Messages between ranks, and nothing more: every exchange is built from these, so every sum has our own
// order. Any thread may call it. A message's memory must stay as it is until its transfer has ended.
class Communicator {
 public:
  struct Transfer {
    int peer = 0;
    int id = 0;
  };

  // The longest that a rank which still shows signs of life is waited for.
  static constexpr std::chrono::milliseconds kDefaultPatience = std::chrono::minutes(30);

  Communicator(int rank, int size) : rank_(rank), size_(size) {}
  virtual ~Communicator() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }

  // None of these blocks. poll() gives the size of a message that has arrived, which ends its transfer.
  virtual Transfer send(int peer, Channel channel, Bytes message) = 0;
  virtual Transfer receive(int peer, Channel channel, std::span<std::byte> room) = 0;
  virtual std::optional<size_t> poll(Transfer transfer) = 0;
  virtual void cancel(Transfer receipt) = 0;

  // Polls until the transfer ends, and throws a RankFailure if it never will. `what` goes into that.
  size_t wait(Transfer transfer, std::string_view what,
              std::chrono::milliseconds patience = kDefaultPatience);

  // Time does not count against the patience of a wait meanwhile, nor while this process is itself stopped.
  void suspend_deadlines(bool are_suspended) { are_deadlines_suspended_ = are_suspended; }

  // Messages of any length on the channel for calls, waited for.
  void send_message(std::span<const int> peers, Bytes message);
  void receive_message(int peer, std::vector<std::byte>& message,
                       std::chrono::milliseconds patience = kDefaultPatience);

  // Ranks agree on a channel by asking for theirs in the same order.
  Channel new_channel() { return Channel{next_channel_++}; }

  // From now on no message moves, and every wait throws. The first reason stays.
  void fail(const std::string& reason);
  bool has_failed() const { return has_failed_; }
  const std::string& failure() const { return failure_; }  // once it has failed
  void throw_if_failed() const;

  // Replaces what fail() calls, on the thread that fails.
  void on_failure(std::function<void()> listener);

 private:
  int rank_;
  int size_;
  int next_channel_ = static_cast<int>(Channel::first_free);
  std::atomic<bool> are_deadlines_suspended_ = false;

  std::mutex failure_mutex_;
  std::atomic<bool> has_failed_ = false;
  std::string failure_;
  std::function<void()> failure_listener_;
};

}  // namespace moraine
