#include "server/router/router_link.h"

#include <fcntl.h>
#include <sys/prctl.h>

#include <csignal>

#include "base/machine_share.h"
#include "server/router/shared_store.h"

namespace moraine {

// The router sends the setup at once, so any more news at this point is of its death.
RouterLink::RouterLink() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_NAME, "moraine");
  Descriptor store;
  std::optional<ModelSetup> setup = messages_.receive<ModelSetup>(&store);
  if (!setup || messages_.has_news()) {
    throw Error("`moraine {}` is how moraine starts one of several models; use `moraine serve A B`",
                kModelCommand);
  }
  setup_ = *std::move(setup);
  response_store_ = reach_shared_store(std::move(store));
  limit_memory(setup_.memory_bytes);
}

// It is the router that loses patience with a client.
ServerOptions RouterLink::server_options() const {
  return {.request_log = setup_.request_log,
          .max_num_queued_reqs = setup_.max_num_queued_reqs,
          .client_timeout = std::chrono::years(1),
          .keep_alive_interval = setup_.keep_alive_interval,
          .stall_timeout = setup_.stall_timeout};
}

Descriptor RouterLink::watchable() { return Descriptor(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)); }

bool RouterLink::read_messages(const Taker& take) const {
  while (messages_.has_news()) {
    Descriptor socket;
    const std::optional<RouterMessage> message = messages_.receive<RouterMessage>(&socket);
    if (!message) return false;
    limit_threads(message->max_threads);
    if (socket) take(std::move(socket));
  }
  return true;
}

}  // namespace moraine
