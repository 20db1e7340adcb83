#include "server/wire.h"

#include <algorithm>
#include <array>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "api/request_limits.h"
#include "api/routes.h"

// Boost.Beast is slow to compile, so no header has it.
namespace moraine {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using boost::system::error_code;
using namespace std::chrono_literals;

constexpr size_t kMaxHeaderBytes = 32 << 10;
constexpr size_t kMaxEarlyBytes = 1 << 20;  // of requests that come before their turn
constexpr size_t kReadBytes = 64 << 10;

Failure unreadable(const error_code& error) {
  if (error == http::error::body_limit) return body_too_large();
  if (error == http::error::header_limit) return {.status = 431, .message = "the headers are too large"};
  return {.message = fmt::format("the request is not valid HTTP: {}", error.message())};
}

Failure too_slow(const char* part) {
  return {.status = 408, .message = fmt::format("the request's {} came too slowly (--client-timeout)", part)};
}

}  // namespace

struct Wire::Parser : http::request_parser<http::string_body> {
  Parser() {
    header_limit(kMaxHeaderBytes);
    body_limit(kMaxBodyBytes);
  }

  // Such a client knows no chunks, and reads a stream until the connection closes.
  bool is_version_1_0() const { return get().version() == 10; }

  HttpRequest request() const {
    const std::string_view target = get().target();
    HttpRequest request{.method = get().method() == http::verb::head ? "GET" : get().method_string(),
                        .path = std::string(target.substr(0, target.find('?'))),
                        .target = std::string(target)};
    for (const auto& field : get()) {
      request.headers.emplace(boost::to_lower_copy(std::string(field.name_string())), field.value());
    }
    return request;
  }
};

Wire::Wire(Socket socket, Clock::duration timeout, const TlsContext* tls)
    : socket_(std::move(socket)), alarm_(socket_.get_executor()), timeout_(timeout) {
  if (tls != nullptr) tls_.emplace(*tls);
  socket_.non_blocking(true);
}

Wire::~Wire() = default;

Wire::Awaitable<void> Wire::read_head() {
  parser_ = std::make_unique<Parser>();
  request_ = {};
  if (input_.empty()) {
    const bool has_come = co_await await_input(Clock::now() + timeout_);
    if (!has_come) throw ClientGone();
  }
  const Clock::time_point deadline = Clock::now() + timeout_;
  while (!parser_->is_header_done()) {
    if (parse()) continue;
    const bool has_come = co_await await_input(deadline);
    if (!has_come) throw RequestError(too_slow("headers"));
  }
  request_ = parser_->request();
  is_reusable_ = parser_->keep_alive();
}

Wire::Awaitable<std::string> Wire::read_body(const std::function<void(size_t)>& on_growth) {
  if (!parser_->is_version_1_0() && boost::beast::iequals(request_.header("expect"), "100-continue")) {
    queue("HTTP/1.1 100 Continue\r\n\r\n");
    transmit();
  }
  // Every so many bytes buy another timeout, so that a slow line passes and a trickle does not.
  std::string& body = parser_->get().body();
  Clock::time_point deadline;
  for (size_t num_due = 0; !parser_->is_done();) {
    if (body.size() >= num_due) {
      deadline = Clock::now() + timeout_;
      num_due = body.size() + kReadBytes;
    }
    if (parse()) {
      on_growth(body.size());
      continue;
    }
    const bool has_come = co_await await_input(deadline);
    if (!has_come) throw RequestError(too_slow("body"));
  }
  co_return std::move(body);
}

// Returns whether it got any further.
bool Wire::parse() {
  if (input_.empty()) return false;
  error_code error;
  parser_->eager(parser_->is_header_done());
  const size_t num_parsed = parser_->put(asio::buffer(input_), error);
  input_.erase(0, num_parsed);
  if (!error || error == http::error::need_more) return num_parsed > 0;
  is_reusable_ = false;
  throw RequestError(unreadable(error));
}

// Returns whether more came in time.
Wire::Awaitable<bool> Wire::await_input(Clock::time_point deadline) {
  const size_t num_known = input_.size();
  while (input_.size() == num_known && Clock::now() < deadline) {
    if (has_hung_up_) throw ClientGone();
    receive();
    co_await sleep_until(deadline);
  }
  co_return input_.size() > num_known;
}

void Wire::receive() {
  if (awaits_input_ || has_hung_up_ || input_.size() >= kMaxEarlyBytes) return;
  awaits_input_ = true;
  socket_.async_wait(Socket::wait_read, [this, self = shared_from_this()](error_code error) {
    awaits_input_ = false;
    std::array<char, kReadBytes> bytes;
    const size_t num_read = error ? 0 : socket_.read_some(asio::buffer(bytes), error);
    has_hung_up_ = error && error != asio::error::would_block;
    if (num_read > 0) take({bytes.data(), num_read});
    alarm_.cancel();
    receive();
  });
}

void Wire::take(std::string_view bytes) {
  if (!tls_) {
    input_ += bytes;
    return;
  }
  has_hung_up_ = !tls_->receive(bytes, input_, output_);
  if (num_unsent() > 0) transmit();  // the handshake
}

void Wire::queue(std::string_view text) {
  if (tls_) return tls_->send(text, output_);
  output_ += text;
}

void Wire::send_head(int status, const HttpHeaders& headers, std::optional<size_t> length) {
  std::string().swap(parser_->get().body());  // frees one that was refused half-way
  const bool is_old = parser_->is_version_1_0();
  is_reusable_ = is_reusable_ && parser_->is_done() && (length || !is_old);
  std::string head = fmt::format("HTTP/1.{} {} {}\r\nConnection: {}\r\n", is_old ? 0 : 1, status,
                                 std::string_view(http::obsolete_reason(http::int_to_status(status))),
                                 is_reusable_ ? "keep-alive" : "close");
  for (const auto& [name, value] : headers) head += fmt::format("{}: {}\r\n", name, value);
  if (length) head += fmt::format("Content-Length: {}\r\n", *length);
  queue(head + (length || is_old ? "\r\n" : "Transfer-Encoding: chunked\r\n\r\n"));
}

void Wire::send_whole(int status, const HttpHeaders& headers, std::string_view body) {
  send_head(status, headers, body.size());
  if (parser_->get().method() != http::verb::head) queue(body);
  transmit();
}

void Wire::begin_stream(const HttpHeaders& headers) {
  send_head(200, headers, std::nullopt);
  transmit();
}

void Wire::send_piece(std::string_view piece) {
  if (piece.empty()) return;  // an empty chunk would end the stream
  queue(parser_->is_version_1_0() ? std::string(piece) : fmt::format("{:x}\r\n{}\r\n", piece.size(), piece));
  transmit();
}

void Wire::end_stream() {
  if (!parser_->is_version_1_0()) queue("0\r\n\r\n");
  transmit();
}

void Wire::transmit() {
  error_code error;
  const size_t num_taken = socket_.write_some(asio::buffer(output_) + num_sent_, error);
  if (error && error != asio::error::would_block) return close();
  if (num_taken > 0 || !awaits_room_) last_sent_at_ = Clock::now();
  num_sent_ += num_taken;
  if (num_sent_ >= num_unsent()) output_.erase(0, std::exchange(num_sent_, 0));

  if (num_unsent() == 0 || std::exchange(awaits_room_, true)) return;
  socket_.async_wait(Socket::wait_write, [this, self = shared_from_this()](const error_code& /*error*/) {
    awaits_room_ = false;
    transmit();
    alarm_.cancel();
  });
}

Wire::Awaitable<void> Wire::flush(Clock::time_point deadline) {
  while (num_unsent() > 0) {
    if (Clock::now() >= deadline) drop();
    co_await sleep_until(deadline);
  }
  output_.shrink_to_fit();
}

Wire::Awaitable<void> Wire::sleep_until(Clock::time_point time) {
  if (is_closed_) throw ClientGone();
  const auto give_up_at = [this] {
    return num_unsent() > 0 ? last_sent_at_ + timeout_ : Clock::time_point::max();
  };
  error_code woken;
  alarm_.expires_at(std::min(time, give_up_at()));
  co_await alarm_.async_wait(asio::redirect_error(asio::use_awaitable, woken));
  // The kernel tells of room only when there is a lot of it, so a slow reader gets one more try.
  if (Clock::now() >= give_up_at()) transmit();
  if (is_closed_ || Clock::now() >= give_up_at()) drop();
}

std::function<void()> Wire::waker() {
  return [executor = socket_.get_executor(), weak = weak_from_this()] {
    asio::post(executor, [weak] {
      if (const std::shared_ptr<Wire> self = weak.lock()) self->alarm_.cancel();
    });
  };
}

Wire::Awaitable<void> Wire::linger() {
  if (parser_->is_done() && input_.empty()) co_return;
  end_tls();
  tls_.reset();  // what is dropped needs no decrypting
  socket_.shutdown(Socket::shutdown_send);
  const Clock::time_point deadline = Clock::now() + 5s;
  for (bool has_come = true; has_come;) {
    input_.clear();
    has_come = co_await await_input(deadline);
  }
}

// With a reset, which frees what the kernel still holds for the client.
void Wire::drop() {
  if (!is_closed_) socket_.set_option(Socket::linger(true, 0));
  close();
  throw ClientGone();
}

// Only after all that was to be sent, and only if the socket has room.
void Wire::end_tls() {
  if (!tls_ || is_closed_ || num_unsent() > 0) return;
  std::string notice;
  tls_->finish(notice);
  error_code ignored;
  socket_.write_some(asio::buffer(notice), ignored);
}

void Wire::close() {
  end_tls();
  is_closed_ = true;
  error_code ignored;
  socket_.close(ignored);  // NOLINT(bugprone-unused-return-value): it is `ignored` again
  alarm_.cancel();
}

}  // namespace moraine
