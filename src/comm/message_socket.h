#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/archive.h"
#include "base/descriptor.h"

namespace moraine {

// Two connected sockets without a name, which no other process can reach. `type` is such as SOCK_STREAM.
std::pair<Descriptor, Descriptor> make_socket_pair(int type);

// One end of a SOCK_SEQPACKET pair, for small plain structs, each of which may bring a descriptor along.
class MessageSocket {
 public:
  // It does not own the socket.
  explicit MessageSocket(int socket) : socket_(socket) {}

  // Never waits. False if there is no room, or nobody at the other end.
  bool send(const auto& message, const Descriptor& attached = {}) const {
    std::vector<std::byte> bytes;
    archive::write(message, bytes);
    return send_bytes(bytes, attached);
  }

  // Whether receive() would return at once.
  bool has_news() const;

  // Nothing once the other end has no more to say.
  template <typename Message>
  std::optional<Message> receive(Descriptor* attached = nullptr) const {
    const std::vector<std::byte> bytes = receive_bytes(attached);
    if (bytes.empty()) return std::nullopt;
    std::span rest = bytes;
    Message message;
    archive::read(rest, message);
    return message;
  }

 private:
  bool send_bytes(std::span<std::byte> bytes, const Descriptor& attached) const;
  std::vector<std::byte> receive_bytes(Descriptor* attached) const;

  int socket_;
};

}  // namespace moraine
