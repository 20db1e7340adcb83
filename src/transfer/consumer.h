#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <span>

#include "engine/engine.h"
#include "transfer/link.h"
#include "transfer/protocol.h"

namespace moraine::transfer {

// Fetches the blocks of prompts into the prefix cache, where their requests then find them. Blocks are named
// here, from the request, so a producer can put nothing under another prompt or another salt. Any thread may
// use it.
class Consumer {
 public:
  // The engine outlives it.
  Consumer(Engine& engine, Options options) : engine_(engine), options_(std::move(options)) {}

  bool allows(const Ticket& ticket) const;

  // Waits for the network. `choices` share the ticket's prompt number `prompt`. If the producer computes
  // other bits than this engine, they get a salt that keeps its blocks from requests that were never near it.
  //
  // Throws an Error that names the producer and the cause. The choices can run all the same.
  void fetch(const Ticket& ticket, int prompt, std::span<Request> choices);

  int64_t num_received_bytes() const { return num_received_bytes_; }
  int64_t num_failures() const { return num_failures_; }

 private:
  using Clock = std::chrono::steady_clock;

  void require_not_resting(const Ticket& ticket);
  void let_rest(const Ticket& ticket);
  void fetch_from(Link& link, std::span<Request> choices);
  void receive_blocks(Link& link, int replica, std::span<const Prefix::Block> blocks);

  Engine& engine_;
  const Options options_;
  std::atomic<int64_t> num_received_bytes_ = 0;
  std::atomic<int64_t> num_failures_ = 0;

  // Waiting for a silent producer takes a thread that other requests need, so it is left alone for a while.
  std::mutex mutex_;
  std::map<std::pair<std::string, int>, Clock::time_point> resting_until_;  // by host and port
};

}  // namespace moraine::transfer
