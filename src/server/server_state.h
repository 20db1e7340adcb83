#pragma once

#include <boost/asio/thread_pool.hpp>
#include <functional>
#include <map>
#include <set>

#include "server/backend.h"
#include "server/metrics.h"
#include "server/options.h"
#include "server/tls.h"

namespace moraine {

// What all connections share.
struct ServerState {
  Backend& backend;
  const ServerOptions& options;
  const TlsContext* tls;  // null for plain HTTP
  bool is_behind_router;  // which is then the only client, and has checked and counted each request

  // By model. Among several, requests that reach none count under the empty name.
  std::map<std::string, HttpMetrics> http_metrics;

  // For what would hold up the network thread. Each kind has threads of its own, so that none waits for
  // another.
  boost::asio::thread_pool workers{4};         // more than one, so that short requests pass a long one
  boost::asio::thread_pool fetch_workers{16};  // they may wait for downloads
  boost::asio::thread_pool reporter{1};        // a large MoE model has 15,000 series

  // The rest belongs to the network thread.
  std::set<Connection*> connections;
  int num_queued = 0;         // requests with a place in the queue
  size_t num_held_bytes = 0;  // of bodies
  bool is_draining = false;
};

Wire::Awaitable<void> run_on(boost::asio::thread_pool& pool, const std::function<void()>& work);

// Throws the 429 of a full queue.
[[noreturn]] void refuse_as_full(const ServerOptions& options);

// One body's part of ServerState::num_held_bytes. Only what has come counts, so promising a large body takes
// nobody's room. One that finds none is refused: if it waited, all might be waiting for each other.
class HeldBody {
 public:
  explicit HeldBody(ServerState& server) : server_(server) {}
  ~HeldBody() { server_.num_held_bytes -= num_bytes_; }
  HeldBody(const HeldBody&) = delete;
  HeldBody& operator=(const HeldBody&) = delete;

  void grow_to(size_t num_bytes);

 private:
  ServerState& server_;
  size_t num_bytes_ = 0;
};

}  // namespace moraine
