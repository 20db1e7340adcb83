#pragma once

#include <atomic>
#include <boost/asio/awaitable.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/steady_timer.hpp>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/descriptor.h"
#include "server/http.h"
#include "server/tls.h"

namespace moraine {

// The client has left, or has stalled and been dropped. Nobody is there to tell.
struct ClientGone : std::exception {};

// HTTP/1.1 on one client's socket, inside TLS if there is a context. It lives on the network thread.
//
// Bytes come and go in the background, so sending never waits and a hang-up is seen at any time. Every wait
// has a deadline for a client that stalls, and throws ClientGone once the socket is closed.
class Wire : public std::enable_shared_from_this<Wire> {
 public:
  using Clock = std::chrono::steady_clock;
  using Socket = boost::asio::generic::stream_protocol::socket;
  template <typename T>
  using Awaitable = boost::asio::awaitable<T>;

  Wire(Socket socket, Clock::duration timeout, const TlsContext* tls);
  ~Wire();

  std::string_view tls_problem() const { return tls_ ? tls_->problem() : std::string_view(); }

  // Both throw a RequestError for what is malformed, too large or too slow. So may `on_growth`, which hears
  // how much of the body has come.
  Awaitable<void> read_head();
  Awaitable<std::string> read_body(const std::function<void(size_t num_bytes)>& on_growth);
  const HttpRequest& request() const { return request_; }

  void send_whole(int status, const HttpHeaders& headers, std::string_view body);
  void begin_stream(const HttpHeaders& headers);
  void send_piece(std::string_view piece);
  void end_stream();

  size_t num_unsent() const { return output_.size() - num_sent_; }
  Awaitable<void> flush(Clock::time_point deadline = Clock::time_point::max());

  // Ends early when the socket has news, or when a waker, which any thread may call, is called.
  Awaitable<void> sleep_until(Clock::time_point time);
  std::function<void()> waker();

  // Whether the client has closed at least its sending half.
  bool has_hung_up() const { return has_hung_up_; }

  // Whether another request may follow the response.
  bool is_reusable() const { return is_reusable_; }
  void make_last_response() { is_reusable_ = false; }

  // Closing with unread input would reset the connection, and the client could lose the response. So the rest
  // of a refused request is read and dropped, for a while.
  Awaitable<void> linger();

  void close();
  bool is_closed() const { return is_closed_; }  // for any thread

 private:
  struct Parser;

  bool parse();
  Awaitable<bool> await_input(Clock::time_point deadline);
  void receive();
  void take(std::string_view bytes);

  void send_head(int status, const HttpHeaders& headers, std::optional<size_t> length);
  void queue(std::string_view text);
  void transmit();
  void end_tls();
  [[noreturn]] void drop();

  Socket socket_;
  boost::asio::steady_timer alarm_;
  Clock::duration timeout_;
  std::optional<TlsSession> tls_;
  std::atomic<bool> is_closed_ = false;

  std::string input_;  // not yet parsed
  bool awaits_input_ = false;
  bool has_hung_up_ = false;
  std::unique_ptr<Parser> parser_;
  HttpRequest request_;
  bool is_reusable_ = true;

  std::string output_;   // as it goes to the socket
  size_t num_sent_ = 0;  // of output_
  bool awaits_room_ = false;
  Clock::time_point last_sent_at_;
};

// Of one end of a pair.
inline Wire::Socket as_socket(const Wire::Socket::executor_type& executor, Descriptor end) {
  return {executor, boost::asio::generic::stream_protocol(AF_UNIX, 0), end.release()};
}

}  // namespace moraine
