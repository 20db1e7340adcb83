#pragma once

#include <memory>
#include <optional>
#include <string>

#include "api/call.h"
#include "server/request_record.h"
#include "server/site.h"
#include "server/wire.h"

namespace moraine {

// One client, whose requests are answered in turn. It lives on the network thread, and in Site::connections.
class Connection {
 public:
  // Until the client leaves or is dropped. Whatever goes wrong ends this connection and nothing else.
  static Wire::Awaitable<void> serve(Site& site, boost::asio::ip::tcp::socket socket);

  Connection(Site& site, boost::asio::ip::tcp::socket socket);
  ~Connection();
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  // From the headers of a request that the API takes, until the last of its response has gone.
  bool is_answering() const { return is_answering_; }

  // How long it has had no such request.
  Wire::Clock::duration idle_time() const;

  void close() { wire_->close(); }

 private:
  const HttpRequest& request() const { return wire_->request(); }

  std::optional<std::string> tenant() const;

  Wire::Awaitable<void> answer_next();
  Wire::Awaitable<void> answer();
  Wire::Awaitable<void> answer_probe();
  void answer_page();
  void answer_version();
  Wire::Awaitable<void> answer_call();

  void require_method_get() const;
  void require_api_key() const;
  void require_not_draining() const;
  void take_place_in_queue();

  Wire::Awaitable<void> start(std::optional<Call>& call);
  Wire::Awaitable<void> send_reply(Call& call);
  Wire::Awaitable<void> send_stream(Call& call);
  Wire::Awaitable<void> await_news(const Call& call, Wire::Clock::time_point until);

  RequestRecord& record();
  HttpHeaders begin_response(int status, const char* content_type, HttpHeaders headers);
  void send_whole(int status, const char* content_type, std::string_view body, HttpHeaders headers = {});
  void send_failure(const Failure& failure);

  Site& site_;
  std::shared_ptr<Wire> wire_;
  std::optional<RequestRecord> record_;  // of the request that is being answered
  Wire::Clock::time_point idle_since_ = Wire::Clock::now();
  bool is_answering_ = false;
  bool is_queued_ = false;
};

}  // namespace moraine
