#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <span>
#include <stop_token>
#include <string>

#include "base/descriptor.h"
#include "base/error.h"

namespace moraine {

class Silence : public Error {
 public:
  using Error::Error;
};

// Does not wait: a refusal shows when the socket is first used.
Descriptor connect_tcp(const std::string& host, int port);

// The addresses of a connection's two ends, in digits.
std::string local_host_of(const Descriptor& socket);
std::string peer_host_of(const Descriptor& socket);

// A TCP connection on which every wait ends: after a silence, when the whole has taken too long, or on
// request. All of those throw an Error, as does an end that has gone.
class TcpStream {
 public:
  TcpStream(Descriptor socket, std::chrono::milliseconds longest_silence,
            std::chrono::milliseconds longest_use, std::stop_token stop = {});

  void send_bytes(std::span<const std::byte> bytes);
  void receive_bytes(std::span<std::byte> bytes);

  void send(const auto& value) { send_bytes(std::as_bytes(std::span(&value, 1))); }

  template <typename Flat>
  Flat receive() {
    Flat value{};
    receive_bytes(std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

  std::chrono::milliseconds longest_silence() const { return longest_silence_; }
  const Descriptor& socket() const { return socket_; }
  Descriptor release() { return std::move(socket_); }

 private:
  using Clock = std::chrono::steady_clock;

  void await(short event);

  Descriptor socket_;
  std::chrono::milliseconds longest_silence_;
  Clock::time_point deadline_;
  std::stop_token stop_;
};

class TcpListener {
 public:
  // Port 0 is any free one. If the address is not to be had, the Error names the `settings` that chose it.
  TcpListener(const std::string& host, int port, std::string_view settings);

  std::string host() const { return local_host_of(socket_); }
  int port() const { return port_; }

  // Any number of threads may wait here. They get nothing after close().
  std::optional<Descriptor> accept() const;
  void close() const;

  // Whether accept() would return at once, now or within `time`.
  bool has_caller_within(std::chrono::milliseconds time) const;

 private:
  Descriptor socket_;
  int port_ = 0;
};

}  // namespace moraine
