#pragma once

#include <string>
#include <vector>

#include "server/wire.h"

namespace moraine {

class Connection;

// What answers the API behind the server's connections: a model in this process, or a router to several.
// It lives on the network thread.
class Backend {
 public:
  virtual ~Backend() = default;

  // One for each model.
  virtual std::vector<std::string> names() const = 0;

  // From the request's body to the end of its response. Before that has begun, it may throw a RequestError.
  virtual Wire::Awaitable<void> answer(Connection& client) = 0;

  // Texts in Prometheus' format. `with_routing` is as in Metrics::text().
  virtual Wire::Awaitable<std::vector<std::string>> metrics(Connection& client, bool with_routing) = 0;

  // Looks for what is stuck. It is called once in each beat of a StallDetector, until the server drains.
  virtual void watch() = 0;

  // Throws a RequestError unless requests can be answered.
  virtual void require_health() const = 0;

  // The server is about to end: all that are still open get an error.
  virtual void end_requests() = 0;
};

}  // namespace moraine
