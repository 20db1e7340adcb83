#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <mutex>
#include <optional>
#include <semaphore>
#include <thread>
#include <vector>

#include "engine/engine.h"
#include "transfer/link.h"
#include "transfer/protocol.h"

namespace moraine::transfer {

// All that names a prompt's blocks. Its images have no pixels.
Request prompt_of(const Request& request);

// Hands the blocks of computed prompts to whoever shows their ticket. It holds none of them back: they lie in
// the prefix cache as its newest, so those that nobody fetches take no request's room.
class Producer {
 public:
  // Listens from now on. The engine outlives it.
  Producer(Engine& engine, Options options);
  ~Producer();

  // Of prompts that have just been computed. A ticket may be shown again, as routers retry.
  Ticket offer(std::vector<Request> prompts);

  int64_t num_sent_bytes() const { return num_sent_bytes_; }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr int kMostExportsInMemory = 4;

  struct Offer {
    TicketNumber number{};
    Clock::time_point ends_at;
    std::vector<Request> prompts;
  };

  void drop_old_offers();
  std::optional<Request> find(const Order& order);
  void serve(const std::stop_token& stop);
  void answer(Link& link);
  void send_blocks(Link& link, int replica, std::span<const Prefix::Block> blocks);

  Engine& engine_;
  const Options options_;
  TcpListener listener_;
  std::counting_semaphore<kMostExportsInMemory> room_for_exports_{kMostExportsInMemory};
  std::atomic<int64_t> num_sent_bytes_ = 0;

  std::mutex mutex_;
  std::deque<Offer> offers_;  // oldest first
  int64_t num_offered_tokens_ = 0;

  std::vector<std::jthread> threads_;
};

}  // namespace moraine::transfer
