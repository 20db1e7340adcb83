#include "base/tcp.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <memory>
#include <thread>

namespace moraine {
namespace {

constexpr int kOn = 1;
constexpr std::chrono::milliseconds kLookInterval{100};

using Addresses = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

Addresses resolve(const std::string& host, int port) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int code = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found);
  if (code != 0) throw Error("cannot resolve {}: {}", host, gai_strerror(code));
  return {found, freeaddrinfo};
}

std::string host_of(const Descriptor& socket, decltype(getsockname)& get_name) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  if (get_name(socket.get(), address, &size) != 0) throw Error("{}", errno_text());
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

}  // namespace

Descriptor connect_tcp(const std::string& host, int port) {
  const Addresses address = resolve(host, port);
  Descriptor socket(::socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket ||
      (connect(socket.get(), address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS)) {
    throw Error("{}", errno_text());
  }
  return socket;
}

std::string local_host_of(const Descriptor& socket) { return host_of(socket, getsockname); }
std::string peer_host_of(const Descriptor& socket) { return host_of(socket, getpeername); }

TcpStream::TcpStream(Descriptor socket, std::chrono::milliseconds longest_silence,
                     std::chrono::milliseconds longest_use, std::stop_token stop)
    : socket_(std::move(socket)),
      longest_silence_(longest_silence),
      deadline_(Clock::now() + longest_use),
      stop_(std::move(stop)) {
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &kOn, sizeof(kOn));
}

void TcpStream::await(short event) {
  const Clock::time_point began = Clock::now();
  pollfd wanted{socket_.get(), event};
  do {
    if (stop_.stop_requested()) throw Error("the server is shutting down");
    if (Clock::now() > deadline_) throw Error("the transfer has taken too long");
    if (Clock::now() - began > longest_silence_) {
      throw Silence("it has been silent for {:g} s", std::chrono::duration<double>(longest_silence_).count());
    }
  } while (poll(&wanted, 1, kLookInterval.count()) <= 0);
}

void TcpStream::send_bytes(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    await(POLLOUT);
    const ssize_t count = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count < 0 && errno != EAGAIN) throw Error("{}", errno_text());
    bytes = bytes.subspan(std::max<ssize_t>(count, 0));
  }
}

void TcpStream::receive_bytes(std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    await(POLLIN);
    const ssize_t count = recv(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
    if (count == 0) throw Error("it has closed the connection");
    if (count < 0 && errno != EAGAIN) throw Error("{}", errno_text());
    bytes = bytes.subspan(std::max<ssize_t>(count, 0));
  }
}

TcpListener::TcpListener(const std::string& host, int port, std::string_view settings) {
  const Addresses address = resolve(host, port);
  socket_ = Descriptor(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &kOn, sizeof(kOn));
  sockaddr_in6 bound{};  // whose port lies where sockaddr_in has it
  socklen_t size = sizeof(bound);
  if (bind(socket_.get(), address->ai_addr, address->ai_addrlen) != 0 ||
      listen(socket_.get(), SOMAXCONN) != 0 ||
      getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&bound), &size) != 0) {
    throw Error("cannot listen on {}, port {}: {}; see {}", host, port, errno_text(), settings);
  }
  port_ = ntohs(bound.sin6_port);
}

std::optional<Descriptor> TcpListener::accept() const {
  while (true) {
    Descriptor client(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (client) return client;
    if (errno == EINVAL) return std::nullopt;
    std::this_thread::sleep_for(kLookInterval);  // out of descriptors, most likely
  }
}

void TcpListener::close() const { shutdown(socket_.get(), SHUT_RDWR); }

bool TcpListener::has_caller_within(std::chrono::milliseconds time) const {
  pollfd wanted{socket_.get(), POLLIN};
  return poll(&wanted, 1, static_cast<int>(time.count())) > 0;
}

}  // namespace moraine
