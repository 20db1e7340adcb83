#pragma once

#include <memory>
#include <string>
#include <vector>

#include "api/served_model.h"

namespace moraine {

struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8000;                    // 0 takes any free one
  std::vector<std::string> api_keys;  // if there are any, one is needed for all but /health and /metrics
};

// The API over HTTP/1.1.
class Server {
 public:
  // Takes the port at once, or throws. Clients that come before run() wait.
  explicit Server(ServerOptions options);
  ~Server();

  int port() const;

  // Makes the calling thread the network thread, until SIGINT, SIGTERM or stop(). Open requests are dropped.
  // A lost rank ends it too: then they get the error, and so does the caller.
  void run(ServedModel& model);

  // May be called from any thread.
  void stop();

 private:
  class Network;
  std::unique_ptr<Network> network_;
};

}  // namespace moraine
