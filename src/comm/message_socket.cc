#include "comm/message_socket.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

namespace moraine {
namespace {

// A message with room for one descriptor.
struct Envelope {
  explicit Envelope(std::span<std::byte> bytes) : contents{bytes.data(), bytes.size()} {}

  iovec contents;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{
      .msg_iov = &contents, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

}  // namespace

std::pair<Descriptor, Descriptor> make_socket_pair(int type) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw Error("cannot make a socket: {}; see `ulimit -Hn`", errno_text());
  }
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

bool MessageSocket::send_bytes(std::span<std::byte> bytes, const Descriptor& attached) const {
  Envelope envelope(bytes);
  if (const int number = attached.get(); attached) {
    cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
    *rights = {.cmsg_len = CMSG_LEN(sizeof number), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(rights), &number, sizeof number);
  } else {
    envelope.header.msg_controllen = 0;
  }
  return sendmsg(socket_, &envelope.header, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

bool MessageSocket::has_news() const {
  pollfd news{socket_, POLLIN, 0};
  return poll(&news, 1, 0) > 0;
}

std::vector<std::byte> MessageSocket::receive_bytes(Descriptor* attached) const {
  const ssize_t size = TEMP_FAILURE_RETRY(recv(socket_, nullptr, 0, MSG_PEEK | MSG_TRUNC));
  if (size <= 0) return {};
  std::vector<std::byte> bytes(size);
  Envelope envelope(bytes);
  if (recvmsg(socket_, &envelope.header, MSG_CMSG_CLOEXEC) != size) return {};
  int number = -1;
  if (cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header)) {
    std::memcpy(&number, CMSG_DATA(rights), sizeof number);
  }
  Descriptor descriptor(number);
  if (attached != nullptr) *attached = std::move(descriptor);
  return bytes;
}

}  // namespace moraine
