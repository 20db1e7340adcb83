#pragma once

#include <memory>
#include <optional>
#include <string>

#include "api/reply.h"
#include "server/request_record.h"
#include "server/server_state.h"
#include "server/wire.h"

namespace moraine {

// One client, whose requests are answered in turn. It lives on the network thread, and in
// ServerState::connections.
class Connection {
 public:
  // Until the client leaves or is dropped. Whatever goes wrong ends this connection and nothing else.
  static Wire::Awaitable<void> serve(ServerState& server, Wire::Socket socket, std::string client_address);

  Connection(ServerState& server, Wire::Socket socket, std::string client_address);
  ~Connection();
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  // From the headers of a request that the API takes, until the last of its response has gone.
  bool is_answering() const { return is_answering_; }

  // How long it has had no such request.
  Wire::Clock::duration idle_time() const;

  void close() { wire_->close(); }

  // The rest is for the backend that answers a request.
  ServerState& server() { return server_; }
  Wire& wire() { return *wire_; }
  const HttpRequest& request() const { return wire_->request(); }
  std::optional<std::string> tenant() const;
  RequestRecord& record();

  // A POST then has a place in the queue.
  Wire::Awaitable<std::string> read_body(HeldBody& held);

  // As the wire's, but throws ClientGone once the client has hung up.
  Wire::Awaitable<void> sleep_until(Wire::Clock::time_point time);

  void send_reply(const Reply& reply);
  void begin_stream();
  Wire::Awaitable<void> let_reader_catch_up();

 private:
  Wire::Awaitable<void> answer_next();
  Wire::Awaitable<void> answer();
  Wire::Awaitable<void> answer_metrics();
  void answer_health();
  void answer_page();
  void answer_version();
  Wire::Awaitable<void> answer_call();

  void require_method_get() const;
  void require_api_key() const;
  void require_not_draining() const;

  HttpHeaders begin_response(int status, const char* content_type, HttpHeaders headers);
  void send_whole(int status, const char* content_type, std::string_view body, HttpHeaders headers = {});
  void publish_record(bool was_delivered);

  ServerState& server_;
  std::shared_ptr<Wire> wire_;
  std::string client_address_;
  std::optional<RequestRecord> record_;  // of the request that is being answered
  Wire::Clock::time_point idle_since_ = Wire::Clock::now();
  bool is_answering_ = false;
  bool is_queued_ = false;
};

}  // namespace moraine
