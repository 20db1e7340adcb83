#pragma once

#include <functional>
#include <memory>
#include <string>

#include "api/reply.h"
#include "server/wire.h"

namespace moraine {

// One HTTP request to a model's process, and its response. Both move in the background, on the network
// thread. Destroying this closes the socket, and so frees the request.
class Upstream {
 public:
  // `wake` is called whenever one of the answers below may have changed.
  Upstream(Wire::Socket socket, std::string request, std::function<void()> wake);
  ~Upstream();
  Upstream(const Upstream&) = delete;
  Upstream& operator=(const Upstream&) = delete;

  bool is_sending() const;
  bool has_ended() const;
  bool is_whole() const;  // if it has ended without that, the process is lost

  Reply take_reply();

  // Whether the response has begun, and is a series of take_events().
  bool streams() const;

  // Those that have come whole. More is read only after each call, so a slow client slows the socket.
  std::string take_events();

 private:
  struct Transfer;
  std::shared_ptr<Transfer> transfer_;
};

}  // namespace moraine
