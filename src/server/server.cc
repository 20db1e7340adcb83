#include "server/server.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <cstdlib>

#include "base/log.h"
#include "platform/remarks.h"
#include "server/access.h"
#include "server/connection.h"
#include "server/local_model.h"
#include "server/router/router.h"
#include "server/router/router_link.h"

namespace moraine {
namespace {

namespace asio = boost::asio;
using asio::awaitable;
using asio::redirect_error;
using asio::use_awaitable;
using asio::ip::tcp;
using boost::system::error_code;
using Clock = Wire::Clock;
using namespace std::chrono_literals;

tcp::endpoint resolve(asio::io_context& io, const ServerOptions& options) {
  const auto found =
      tcp::resolver(io).resolve(options.host, std::to_string(options.port), tcp::resolver::passive);
  // Clients that are told "localhost" can all reach 127.0.0.1, but not all ::1.
  for (const auto& entry : found) {
    if (entry.endpoint().address().is_v4()) return entry;
  }
  return *found.begin();
}

bool is_loopback(const asio::ip::address& address) {
  const bool is_mapped = address.is_v6() && address.to_v6().is_v4_mapped();
  return is_mapped ? make_address_v4(asio::ip::v4_mapped, address.to_v6()).is_loopback()
                   : address.is_loopback();
}

// Ends early if the timer is cancelled.
awaitable<void> nap(asio::steady_timer& timer, Clock::duration time) {
  error_code woken;
  timer.expires_after(time);
  co_await timer.async_wait(redirect_error(use_awaitable, woken));
}

int num_answering(const ServerState& server) {
  return std::ranges::count_if(server.connections, &Connection::is_answering);
}

}  // namespace

class Server::Network {
 public:
  explicit Network(ServerOptions options) : options_(std::move(options)) {
    if (!options_.tls.certfile.empty()) tls_.emplace(options_.tls);
    try {
      acceptor_ = tcp::acceptor(io_, resolve(io_, options_));
    } catch (const boost::system::system_error& error) {
      throw Error("cannot listen on {}:{}: {}; choose another --host or --port", options_.host, options_.port,
                  error.code().message());
    }
    endpoint_ = acceptor_.local_endpoint();
    // Elsewhere a page lacks the key, or the server has names that it cannot know.
    if (!options_.allowed_hosts.empty() || (is_loopback(endpoint_.address()) && options_.api_keys.empty())) {
      options_.allowed_hosts.emplace_back(host_name(options_.host));
    }
  }

  explicit Network(const RouterLink& router) : options_(router.server_options()), router_(&router) {}

  int port() const { return endpoint_.port(); }

  void run(ServedModel& model) {
    LocalModel backend(model, options_, [this, &model] {
      if (router_ != nullptr) router_->report({.max_model_len = model.limits().max_model_len});
    });
    model.engine().on_failure([this] { drain(0s); });
    serve(backend);
    model.engine().on_failure(nullptr);
    model.engine().throw_if_failed();
  }

  void run(std::vector<RoutedModel> models, const MachineBudget& budget) {
    Router backend(io_, std::move(models), budget, options_);
    serve(backend);
  }

  void drain(Clock::duration patience) {
    asio::post(io_, [this, patience] {
      give_up_at_ = std::min(give_up_at_, Clock::now() + patience);
      beat_.cancel();
    });
  }

 private:
  void serve(Backend& backend) {
    ServerState server{backend, options_, tls_ ? &*tls_ : nullptr, /*is_behind_router=*/router_ != nullptr};
    if (router_ != nullptr) {
      asio::co_spawn(io_, follow_router(server), asio::detached);
    } else {
      open_to_clients(server);
    }
    asio::co_spawn(io_, supervise(server), asio::detached);
    io_.run();
  }

  void open_to_clients(ServerState& server) {
    const std::vector<std::string> names = server.backend.names();
    for (const std::string& name : names) server.http_metrics.emplace(name, name);
    if (names.size() > 1) server.http_metrics.emplace("", "");
    signals_.add(SIGINT);
    signals_.add(SIGTERM);
    asio::co_spawn(io_, accept(server), asio::detached);
    asio::co_spawn(io_, handle_signals(server), asio::detached);

    const asio::ip::address address = endpoint_.address();
    if (!is_loopback(address) && options_.api_keys.empty()) {
      log_warning("there is no --api-key, so whoever reaches this machine may use the model");
    }
    log_info("Serving {} on {}://{}:{}", fmt::join(names, ", "), tls_ ? "https" : "http",
             address.is_v6() ? fmt::format("[{}]", address.to_string()) : address.to_string(), port());
  }

  void take_client(ServerState& server, tcp::socket socket) {
    try {
      std::string address = socket.remote_endpoint().address().to_string();
      socket.set_option(tcp::no_delay(true));
      socket.set_option(tcp::socket::keep_alive(true));  // finds clients that vanish without a word
      asio::co_spawn(io_, Connection::serve(server, std::move(socket), std::move(address)), asio::detached);
    } catch (const boost::system::system_error&) {  // NOLINT(bugprone-empty-catch): it has left already
    }
  }

  awaitable<void> accept(ServerState& server) {
    asio::steady_timer pause(io_);
    Clock::time_point warn_again_at;
    while (acceptor_.is_open()) {
      error_code error;
      tcp::socket socket(io_);
      co_await acceptor_.async_accept(socket, redirect_error(use_awaitable, error));
      if (!acceptor_.is_open()) break;
      if (!error) {
        take_client(server, std::move(socket));
        continue;
      }
      // Out of descriptors, as a rule. New clients wait in the kernel, and idle ones make room for them.
      if (Clock::now() >= warn_again_at) {
        log_warning("cannot accept a connection: {}; see `ulimit -Hn`", error.message());
        warn_again_at = Clock::now() + 1min;
      }
      for (Connection* connection : server.connections) {
        if (connection->idle_time() > 1s) connection->close();
      }
      co_await nap(pause, 20ms);
    }
  }

  // Each request comes on a socket of its own.
  awaitable<void> follow_router(ServerState& server) {
    const RouterLink::Taker take = [&](Descriptor link) {
      asio::co_spawn(io_, Connection::serve(server, as_socket(io_.get_executor(), std::move(link)), ""),
                     asio::detached);
    };
    news_from_router_.assign(RouterLink::watchable().release());
    for (error_code closed; !closed && router_->read_messages(take);) {
      co_await news_from_router_.async_wait(asio::posix::stream_descriptor::wait_read,
                                            redirect_error(use_awaitable, closed));
    }
    drain(0s);
  }

  awaitable<void> handle_signals(const ServerState& server) {
    error_code cancelled;
    co_await signals_.async_wait(redirect_error(use_awaitable, cancelled));
    if (cancelled) co_return;
    if (const int count = num_answering(server); count > 0) {
      log_info("Finishing {}; another signal stops at once", counted(count, "open request"));
    }
    drain(options_.shutdown_timeout);

    // make and timeout pass on a signal that their whole group has had, so one may come twice.
    const Clock::time_point echoes_end_at = Clock::now() + 100ms;
    while (!cancelled && !server.connections.empty()) {
      co_await signals_.async_wait(redirect_error(use_awaitable, cancelled));
      if (!cancelled && Clock::now() > echoes_end_at) std::_Exit(0);
    }
  }

  // The life of the server: it watches the backend until it is told to drain, and then winds up.
  awaitable<void> supervise(ServerState& server) {
    while (give_up_at_ == Clock::time_point::max()) {
      server.backend.watch();
      co_await nap(beat_, StallDetector(options_.stall_timeout).beat());
    }

    server.is_draining = true;
    while (num_answering(server) > 0 && Clock::now() < give_up_at_) co_await nap(beat_, 10ms);

    // Errors are worth a moment to go out.
    server.backend.end_requests();
    const Clock::time_point close_at = Clock::now() + 2s;
    while (num_answering(server) > 0 && Clock::now() < close_at) co_await nap(beat_, 10ms);

    acceptor_.close();
    news_from_router_.close();
    do {
      for (Connection* connection : server.connections) connection->close();
      co_await nap(beat_, 1ms);
    } while (!server.connections.empty());  // some may wait for a worker
    signals_.cancel();
  }

  ServerOptions options_;
  const RouterLink* router_ = nullptr;
  std::optional<TlsContext> tls_;
  asio::io_context io_{1};
  tcp::acceptor acceptor_{io_};
  tcp::endpoint endpoint_;
  asio::posix::stream_descriptor news_from_router_{io_};
  asio::signal_set signals_{io_};
  asio::steady_timer beat_{io_};
  Clock::time_point give_up_at_ = Clock::time_point::max();  // on open requests, once it drains
};

Server::Server(ServerOptions options) : network_(std::make_unique<Network>(std::move(options))) {}

Server::Server(const RouterLink& router) : network_(std::make_unique<Network>(router)) {}

Server::~Server() = default;

int Server::port() const { return network_->port(); }

void Server::run(ServedModel& model) { network_->run(model); }

void Server::run(std::vector<RoutedModel> models, const MachineBudget& budget) {
  network_->run(std::move(models), budget);
}

void Server::drain(ServerOptions::Duration patience) { network_->drain(patience); }

}  // namespace moraine
