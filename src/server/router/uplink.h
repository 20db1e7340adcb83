#pragma once

#include <functional>
#include <memory>

#include "api/responses/store.h"
#include "comm/message_socket.h"
#include "server/router/messages.h"

namespace moraine {

// The router, as the process of one of its models sees it.
class Uplink {
 public:
  using Taker = std::function<void(Descriptor socket_of_request)>;

  // From here on the process keeps to its share of the memory, and dies with the router. Throws an Error if
  // there is none.
  Uplink();

  const ModelSetup& setup() const { return setup_; }
  ServerOptions server_options() const;
  const std::shared_ptr<responses::ResponseStore>& response_store() const { return response_store_; }

  void report(const ModelReport& report) const { messages_.send(report); }

  // It turns readable when there are orders.
  static Descriptor watchable();

  // Those that have come. Returns whether there may be more.
  bool follow_orders(const Taker& take) const;

 private:
  MessageSocket messages_{STDIN_FILENO};
  ModelSetup setup_;
  std::shared_ptr<responses::ResponseStore> response_store_;
};

}  // namespace moraine
