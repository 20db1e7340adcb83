#pragma once

#include <boost/asio/thread_pool.hpp>
#include <set>

#include "api/served_model.h"
#include "server/metrics.h"
#include "server/options.h"
#include "server/stall_detector.h"
#include "server/tls.h"

namespace moraine {

class Connection;

// What all connections share.
struct Site {
  ServedModel& model;
  const ServerOptions& options;
  const TlsContext* tls;  // null for plain HTTP
  Metrics metrics{model};

  // For what would hold up the network thread. Each kind has threads of its own, so that none waits for
  // another.
  boost::asio::thread_pool workers{4};         // more than one, so that short requests pass a long one
  boost::asio::thread_pool image_workers{16};  // they may wait for downloads
  boost::asio::thread_pool reporter{1};        // a large MoE model has 15,000 series

  // The rest belongs to the network thread.
  StallDetector stalls{options.stall_timeout};
  std::set<Connection*> connections;
  int num_queued = 0;         // requests with a place in the queue
  size_t num_held_bytes = 0;  // of bodies
  bool is_draining = false;
};

}  // namespace moraine
