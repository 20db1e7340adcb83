#pragma once

#include <memory>

#include "api/served_model.h"
#include "server/options.h"
#include "server/router/routed_model.h"

namespace moraine {

class RouterLink;

// The API over HTTP/1.1, with or without TLS.
class Server {
 public:
  // Takes the port at once, or throws. Clients that come before run() wait.
  explicit Server(ServerOptions options);

  // In the process of one among several models. Its only client is the router.
  explicit Server(const RouterLink& router);

  ~Server();

  int port() const;

  // Makes the calling thread the network thread, until the server has drained. SIGINT or SIGTERM begins that,
  // and a second one ends the process. A lost rank ends the server too: then open requests get the error, and
  // so does the caller.
  void run(ServedModel& model);

  // The same for several models, each in a process of its own. It first loads those that fit together, and
  // throws if one of them fails.
  void run(std::vector<RoutedModel> models, const MachineBudget& budget);

  // Refuses new requests, and gives the open ones `patience` to finish. Those that do not get an error.
  // May be called from any thread, and again with less patience.
  void drain(ServerOptions::Duration patience);

 private:
  class Network;
  std::unique_ptr<Network> network_;
};

}  // namespace moraine
