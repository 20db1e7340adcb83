#pragma once

#include <functional>
#include <memory>

#include "api/responses/store.h"
#include "comm/message_socket.h"
#include "server/router/messages.h"

namespace moraine {

// The router, as the process of one of its models sees it.
class RouterLink {
 public:
  using Taker = std::function<void(Descriptor socket_of_request)>;

  // From here on the process keeps to its share of the memory, and dies with the router. Throws an Error if
  // there is none.
  RouterLink();

  const ModelSetup& setup() const { return setup_; }
  ServerOptions server_options() const;
  const std::shared_ptr<responses::ResponseStore>& response_store() const { return response_store_; }

  void report(const ModelReport& report) const { messages_.send(report); }

  // It turns readable when the router has sent a message.
  static Descriptor watchable();

  // Acts on those that have come. Returns false once the router has closed its end.
  bool read_messages(const Taker& take) const;

 private:
  MessageSocket messages_{STDIN_FILENO};
  ModelSetup setup_;
  std::shared_ptr<responses::ResponseStore> response_store_;
};

}  // namespace moraine
