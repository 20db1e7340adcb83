#pragma once

#include <chrono>
#include <cstddef>
#include <future>
#include <optional>
#include <span>
#include <stop_token>
#include <string>

#include "base/descriptor.h"
#include "base/error.h"
#include "transfer/options.h"
#include "transfer/protocol.h"

namespace moraine::transfer {

class Silence : public Error {
 public:
  using Error::Error;
};

// A TCP connection on which every wait ends: after a silence, when the whole has taken too long, or on
// request. All of those throw an Error, as does an end that has gone.
class Link {
 public:
  Link(Descriptor socket, const Options& options, std::stop_token stop = {});
  static Link connect(const std::string& host, int port, const Options& options);

  void send_bytes(std::span<const std::byte> bytes);
  void receive_bytes(std::span<std::byte> bytes);

  void send(const auto& value) { send_bytes(std::as_bytes(std::span(&value, 1))); }

  template <typename Flat>
  Flat receive() {
    Flat value{};
    receive_bytes(std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

  // The next but for `wait`.
  Tag receive_tag();

  std::chrono::milliseconds beat_interval() const { return longest_silence_ / 10; }

  // Returns what `work` does. Meanwhile the other end hears that this one is alive.
  auto meanwhile(const auto& work) {
    auto result = std::async(std::launch::async, work);
    while (result.wait_for(beat_interval()) != std::future_status::ready) send(Tag::wait);
    return result.get();
  }

 private:
  using Clock = std::chrono::steady_clock;

  void await(short event);

  Descriptor socket_;
  std::chrono::milliseconds longest_silence_;
  Clock::time_point deadline_;
  std::stop_token stop_;
};

class Listener {
 public:
  // Throws an Error if the address is not to be had.
  Listener(const std::string& host, int port);

  int port() const { return port_; }

  // Any number of threads may wait here. They get nothing after close().
  std::optional<Descriptor> accept() const;
  void close() const;

 private:
  Descriptor socket_;
  int port_ = 0;
};

}  // namespace moraine::transfer
