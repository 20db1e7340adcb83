#include "server/server.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <array>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/buffer_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <set>

#include "api/call.h"
#include "api/request_limits.h"
#include "api/routes.h"
#include "base/log.h"
#include "server/metrics.h"

// Boost.Beast is slow to compile, so all that touches a socket is in this file.
namespace moraine {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::awaitable;
using asio::use_awaitable;
using asio::ip::tcp;
using boost::system::error_code;
using namespace std::chrono_literals;

constexpr size_t kMaxHeaderBytes = 32 << 10;
constexpr size_t kReadBytes = 64 << 10;
constexpr int kNumWorkers = 4;          // more than one, so that short requests pass a long one
constexpr int kNumPictureWorkers = 16;  // they may wait for downloads

class Connection;

// What all connections share.
struct Site {
  ServedModel& model;
  const std::vector<std::string>& api_keys;
  Metrics metrics{model};
  asio::thread_pool workers{kNumWorkers};
  asio::thread_pool picture_workers{kNumPictureWorkers};
  std::set<Connection*> connections;
};

bool is_authorized(const std::vector<std::string>& api_keys, std::string_view authorization) {
  constexpr std::string_view kScheme = "Bearer ";
  if (api_keys.empty()) return true;
  if (!boost::beast::iequals(authorization.substr(0, kScheme.size()), kScheme)) return false;
  const std::string_view given = authorization.substr(kScheme.size());
  return std::ranges::any_of(api_keys, [given](const std::string& key) {
    return key.size() == given.size() && CRYPTO_memcmp(key.data(), given.data(), key.size()) == 0;
  });
}

// Never misses one, even where JSON escapes spell the key.
bool may_have_pictures(std::string_view body) {
  return std::ranges::any_of(std::array{"image_url", "\\u005", "\\u006", "\\u007"},
                             [body](const char* mark) { return body.find(mark) != std::string_view::npos; });
}

// The failure to tell a client whose request could not be read. Throws if the client has just gone.
Failure unreadable(const error_code& error) {
  if (error == http::error::body_limit) return body_too_large();
  if (error == http::error::header_limit) return {.status = 431, .message = "the headers are too large"};
  if (error == http::error::end_of_stream || error.category() != make_error_code(http::error{}).category()) {
    throw boost::system::system_error(error);
  }
  return {.message = fmt::format("the request is not valid HTTP: {}", error.message())};
}

// A response on its way out, piece by piece.
struct Response {
  http::response<http::buffer_body> message;
  http::response_serializer<http::buffer_body> serializer{message};
};

// One client, whose requests are answered in turn. It lives on the network thread.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Site& site, tcp::socket socket)
      : site_(site), socket_(std::move(socket)), alarm_(socket_.get_executor()) {
    site_.connections.insert(this);
  }

  ~Connection() { site_.connections.erase(this); }

  // An exception, which is mostly the client going away, ends this connection and nothing else.
  static awaitable<void> serve(std::shared_ptr<Connection> self) {
    try {
      self->socket_.set_option(tcp::no_delay(true));
      self->socket_.set_option(tcp::socket::keep_alive(true));  // finds clients that vanish without a word
      self->socket_.non_blocking(true);
      self->buffer_.reserve(kReadBytes);  // Beast reads no more at a time than there is room for
      while (self->keep_alive_) co_await self->answer_next();
      co_await self->linger();
    } catch (const boost::system::system_error&) {  // NOLINT(bugprone-empty-catch): nobody is left to tell
    } catch (const std::exception& exception) {
      log_error("a connection failed: {}", exception.what());
    }
    self->close();
  }

  bool is_answering() const { return watching_; }

  // Whatever the connection waits for ends with an error.
  void close() {
    error_code ignored;
    socket_.close(ignored);  // NOLINT(bugprone-unused-return-value): it is `ignored` again
    alarm_.cancel();
  }

 private:
  const http::request<http::string_body>& request() const { return parser_->get(); }

  // Routes go by the path alone: some clients add a query.
  std::string_view path() const {
    const std::string_view target = request().target();
    return target.substr(0, target.find('?'));
  }

  bool is_head() const { return request().method() == http::verb::head; }
  std::string_view method() const { return is_head() ? "GET" : std::string_view(request().method_string()); }
  bool is_public() const { return path() == "/health" || path() == "/metrics"; }

  awaitable<void> answer_next() {
    const std::optional<Failure> failure = co_await read_request();
    keep_alive_ = !failure && request().keep_alive();
    if (failure) {
      co_await send_reply(error_reply(*failure));
    } else if (!is_public()) {
      co_await answer_call();
    } else if (method() != "GET") {
      co_await send_reply(error_reply(wrong_method(path(), "GET")));
    } else if (path() == "/metrics") {
      co_await send_whole(200, "text/plain; version=0.0.4; charset=utf-8", site_.metrics.text());
    } else {
      co_await send_whole(200, "text/plain", std::string());
    }
  }

  awaitable<std::optional<Failure>> read_request() {
    parser_.emplace();
    parser_->header_limit(kMaxHeaderBytes);
    parser_->body_limit(kMaxBodyBytes);
    error_code error;
    while (!error && !parser_->is_header_done()) error = co_await read_some();
    if (error) co_return unreadable(error);

    if (!is_public() && !is_authorized(site_.api_keys, request()[http::field::authorization])) {
      co_return Failure{.status = 401,
                        .message = "the API key is missing or wrong; send \"Authorization: Bearer KEY\"",
                        .code = "invalid_api_key"};
    }
    if (request().version() > 10 && boost::beast::iequals(request()[http::field::expect], "100-continue")) {
      Response go_on;
      go_on.message.result(http::status::continue_);
      co_await send(go_on, std::string(), true);
    }
    parser_->eager(true);
    while (!error && !parser_->is_done()) error = co_await read_some();
    if (error) co_return unreadable(error);
    co_return std::nullopt;
  }

  awaitable<error_code> read_some() {
    error_code error;
    co_await http::async_read_some(socket_, buffer_, *parser_, asio::redirect_error(use_awaitable, error));
    co_return error;
  }

  awaitable<void> answer_call() {
    Listener listener{.wake = waker(), .observer = &site_.metrics};
    std::optional<Call> call;
    const std::function<void()> start = [&] {
      call.emplace(site_.model, method(), path(), request().body(), std::move(listener));
    };
    asio::thread_pool& pool = may_have_pictures(request().body()) ? site_.picture_workers : site_.workers;
    co_await asio::co_spawn(pool, run(start), use_awaitable);

    watching_ = true;
    watch_for_hang_up();
    if (call->streams()) {
      co_await send_stream(*call);
    } else {
      co_await until_ready(*call);
      Reply reply;
      const std::function<void()> write = [&] { reply = call->take_reply(); };
      co_await on_worker(write);
      co_await send_reply(std::move(reply));
    }
    watching_ = false;
    socket_.cancel();
  }

  awaitable<void> on_worker(const std::function<void()>& work) {
    co_await asio::co_spawn(site_.workers, run(work), use_awaitable);
  }

  static awaitable<void> run(const std::function<void()>& work) { co_return work(); }

  // What the engine's thread calls to end a wait in until_ready().
  std::function<void()> waker() {
    return [executor = socket_.get_executor(), weak = weak_from_this()] {
      asio::post(executor, [weak] {
        if (const std::shared_ptr<Connection> self = weak.lock()) self->alarm_.cancel();
      });
    };
  }

  awaitable<void> until_ready(const Call& call) {
    while (!call.ready()) {
      if (!socket_.is_open()) throw boost::system::system_error(asio::error::connection_aborted);
      co_await sleep_until(asio::steady_timer::time_point::max());
    }
  }

  awaitable<void> sleep_until(asio::steady_timer::time_point time) {
    error_code woken;
    alarm_.expires_at(time);
    co_await alarm_.async_wait(asio::redirect_error(use_awaitable, woken));
  }

  // Only a read shows that a client has gone while nothing is being sent. Any bytes that come instead are the
  // client's next request, if it may send one.
  void watch_for_hang_up() {
    socket_.async_wait(tcp::socket::wait_read, [self = shared_from_this()](error_code error) {
      if (error || !self->watching_) return;
      const size_t num_bytes = self->socket_.read_some(self->buffer_.prepare(kReadBytes), error);
      if (self->keep_alive_) self->buffer_.commit(num_bytes);
      if (error && error != asio::error::would_block) {
        self->close();
      } else if (self->buffer_.size() < kMaxBodyBytes) {
        self->watch_for_hang_up();
      }
    });
  }

  // Closing with unread input would reset the connection, and the client could lose the reply. So the rest of
  // a refused request is read and dropped, for a while.
  awaitable<void> linger() {
    socket_.shutdown(tcp::socket::shutdown_send);
    if (parser_->is_done()) co_return;
    watching_ = true;
    watch_for_hang_up();
    co_await sleep_until(std::chrono::steady_clock::now() + 5s);
  }

  void start_response(Response& response, int status, const char* content_type) const {
    response.message.result(status);
    response.message.version(request().version() == 10 ? 10 : 11);
    response.message.keep_alive(keep_alive_);
    response.message.set(http::field::content_type, content_type);
    if (status == 401) response.message.set(http::field::www_authenticate, "Bearer");
  }

  awaitable<void> send_reply(Reply reply) {
    return send_whole(reply.status, "application/json", std::move(reply.body));
  }

  awaitable<void> send_whole(int status, const char* content_type, std::string body) {
    Response response;
    start_response(response, status, content_type);
    response.message.content_length(body.size());
    if (is_head()) body.clear();
    co_await send(response, std::move(body), true);
  }

  // A slow reader blocks only this coroutine: the engine goes on, and the call keeps what is not yet sent.
  awaitable<void> send_stream(Call& call) {
    const bool chunked = request().version() > 10;  // HTTP/1.0 ends a stream by closing
    keep_alive_ = keep_alive_ && chunked;
    Response response;
    start_response(response, 200, "text/event-stream; charset=utf-8");
    response.message.set(http::field::cache_control, "no-cache");
    response.message.chunked(chunked);
    co_await send(response, std::string(), false);
    while (!call.stream_ended()) {
      co_await until_ready(call);
      std::string events;
      const std::function<void()> write = [&] { events = call.take_events(); };
      if (call.has_long_events()) {
        co_await on_worker(write);
      } else {
        write();
      }
      co_await send(response, std::move(events), call.stream_ended());
    }
  }

  // The header goes out with the first piece, even an empty one.
  awaitable<void> send(Response& response, std::string piece, bool last) {
    response.message.body() = {
        .data = piece.empty() ? nullptr : piece.data(), .size = piece.size(), .more = !last};
    response.serializer.split(piece.empty());
    error_code error;
    while (!error && !response.serializer.is_done()) {
      co_await http::async_write_some(socket_, response.serializer,
                                      asio::redirect_error(use_awaitable, error));
    }
    if (error && error != http::error::need_buffer) throw boost::system::system_error(error);
  }

  Site& site_;
  tcp::socket socket_;
  asio::steady_timer alarm_;
  boost::beast::flat_buffer buffer_;
  std::optional<http::request_parser<http::string_body>> parser_;
  bool keep_alive_ = true;
  bool watching_ = false;
};

tcp::endpoint resolve(asio::io_context& io, const ServerOptions& options) {
  const auto found =
      tcp::resolver(io).resolve(options.host, std::to_string(options.port), tcp::resolver::passive);
  // Clients that are told "localhost" can all reach 127.0.0.1, but not all ::1.
  for (const auto& entry : found) {
    if (entry.endpoint().address().is_v4()) return entry;
  }
  return *found.begin();
}

}  // namespace

class Server::Network {
 public:
  explicit Network(ServerOptions options) : options_(std::move(options)) {
    try {
      acceptor_ = tcp::acceptor(io_, resolve(io_, options_));
    } catch (const boost::system::system_error& error) {
      throw Error("cannot listen on {}:{}: {}; choose another --host or --port", options_.host, options_.port,
                  error.code().message());
    }
    endpoint_ = acceptor_.local_endpoint();
  }

  int port() const { return endpoint_.port(); }

  void run(ServedModel& model) {
    Site site{model, options_.api_keys};
    signals_.add(SIGINT);
    signals_.add(SIGTERM);
    signals_.async_wait([this](const error_code& /*error*/, int /*signal*/) { acceptor_.close(); });
    asio::co_spawn(io_, accept(site), asio::detached);
    model.engine().on_failure([this] { stop(); });

    const std::string address = endpoint_.address().to_string();
    log_info("Serving {} on http://{}:{}", model.name(),
             endpoint_.address().is_v6() ? fmt::format("[{}]", address) : address, port());
    io_.run();  // until the last connection has unwound
    model.engine().on_failure(nullptr);
    model.engine().throw_if_failed();
  }

  void stop() {
    asio::post(io_, [this] { signals_.cancel(); });
  }

 private:
  awaitable<void> accept(Site& site) {
    asio::steady_timer pause(io_);
    while (acceptor_.is_open()) {
      error_code error;
      tcp::socket socket(io_);
      co_await acceptor_.async_accept(socket, asio::redirect_error(use_awaitable, error));
      if (!error) {
        asio::co_spawn(io_, Connection::serve(std::make_shared<Connection>(site, std::move(socket))),
                       asio::detached);
      } else if (acceptor_.is_open()) {
        log_warning("cannot accept a connection: {}", error.message());  // out of descriptors, as a rule
        pause.expires_after(1s);
        co_await pause.async_wait(asio::redirect_error(use_awaitable, error));
      }
    }
    // A failed engine has given every request its error, and those are worth a moment to go out.
    const auto give_up_at = std::chrono::steady_clock::now() + 2s;
    while (site.model.engine().has_failed() && std::chrono::steady_clock::now() < give_up_at &&
           std::ranges::any_of(site.connections, &Connection::is_answering)) {
      pause.expires_after(10ms);
      co_await pause.async_wait(use_awaitable);
    }
    for (Connection* connection : site.connections) connection->close();
  }

  ServerOptions options_;
  asio::io_context io_{1};
  tcp::acceptor acceptor_{io_};
  tcp::endpoint endpoint_;
  asio::signal_set signals_{io_};
};

Server::Server(ServerOptions options) : network_(std::make_unique<Network>(std::move(options))) {}

Server::~Server() = default;

int Server::port() const { return network_->port(); }

void Server::run(ServedModel& model) { network_->run(model); }

void Server::stop() { network_->stop(); }

}  // namespace moraine
