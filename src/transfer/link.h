#pragma once

#include <future>

#include "base/tcp.h"
#include "transfer/options.h"
#include "transfer/protocol.h"

namespace moraine::transfer {

// The connection between a producer and a consumer.
class Link : public TcpStream {
 public:
  Link(Descriptor socket, const Options& options, std::stop_token stop = {})
      : TcpStream(std::move(socket), options.longest_silence, options.longest_transfer, std::move(stop)) {}

  static Link connect(const std::string& host, int port, const Options& options) {
    return {connect_tcp(host, port), options};
  }

  // The next but for `wait`.
  Tag receive_tag() {
    Tag tag = Tag::wait;
    while (tag == Tag::wait) tag = receive<Tag>();
    return tag;
  }

  std::chrono::milliseconds beat_interval() const { return longest_silence() / 10; }

  // Returns what `work` does. Meanwhile the other end hears that this one is alive.
  auto meanwhile(const auto& work) {
    auto result = std::async(std::launch::async, work);
    while (result.wait_for(beat_interval()) != std::future_status::ready) send(Tag::wait);
    return result.get();
  }
};

}  // namespace moraine::transfer
