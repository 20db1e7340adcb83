#include "comm/tcp_communicator.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <limits>

namespace moraine {
namespace {

constexpr size_t kFrameBytes = 1 << 20;

// What is left of a header and its payload, once `num_done` bytes of the two have moved.
std::array<iovec, 2> rest_of(Bytes header, Bytes payload, size_t num_done) {
  const auto entry = [](Bytes bytes) { return iovec{const_cast<std::byte*>(bytes.data()), bytes.size()}; };
  const size_t of_header = std::min(num_done, header.size());
  return {entry(header.subspan(of_header)), entry(payload.subspan(num_done - of_header))};
}

}  // namespace

TcpCommunicator::TcpCommunicator(int rank, std::vector<Connection> connections)
    : Communicator(rank, static_cast<int>(connections.size())),
      peers_(connections.size()),
      events_(connections.size()) {
  for (int peer = 0; peer < size(); ++peer) {
    peers_[peer].socket = std::move(connections[peer].socket);
    peers_[peer].host = std::move(connections[peer].host);
  }
}

Communicator::Transfer TcpCommunicator::send(int peer, Channel channel, Bytes message) {
  const std::scoped_lock lock(mutex_);
  if (has_failed()) return {peer};
  const int id = open_transfer(message.size());
  if (peer == rank()) {
    Inbox& inbox = peers_[peer].inboxes[channel];
    inbox.arrived.emplace_back(message.begin(), message.end());
    match(peer, inbox);
    transfers_[id].has_ended = true;
    return {peer, id};
  }
  std::deque<Frame>& outgoing = peers_[peer].outgoing;
  do {
    const Bytes payload = message.first(std::min(message.size(), kFrameBytes));
    message = message.subspan(payload.size());
    const Header header{message.empty() ? Header::Kind::last_part : Header::Kind::part, channel,
                        static_cast<uint32_t>(payload.size())};
    const bool overtakes = channel == Channel::heartbeats && !outgoing.empty();
    outgoing.insert(overtakes ? outgoing.begin() + 1 : outgoing.end(), {header, payload, id});
  } while (!message.empty());
  write_to(peer);
  return {peer, id};
}

Communicator::Transfer TcpCommunicator::receive(int peer, Channel channel, std::span<std::byte> room) {
  const std::scoped_lock lock(mutex_);
  if (has_failed()) return {peer};
  const int id = open_transfer(0);
  Inbox& inbox = peers_[peer].inboxes[channel];
  inbox.posted.push_back({id, room});
  match(peer, inbox);
  return {peer, id};
}

std::optional<size_t> TcpCommunicator::poll(Transfer transfer) {
  const std::scoped_lock lock(mutex_);
  if (has_failed()) return std::nullopt;
  const auto state = transfers_.find(transfer.id);
  if (!state->second.has_ended) make_progress({});
  if (!state->second.has_ended) return std::nullopt;
  return transfers_.extract(state).mapped().num_bytes;
}

void TcpCommunicator::cancel(Transfer receipt) {
  const std::scoped_lock lock(mutex_);
  if (has_failed()) return;
  for (auto& [channel, inbox] : peers_[receipt.peer].inboxes) {
    std::erase_if(inbox.posted, [&](const Receipt& posted) { return posted.transfer_id == receipt.id; });
  }
  transfers_.erase(receipt.id);
}

void TcpCommunicator::finalize() {
  const std::scoped_lock lock(mutex_);
  for (Peer& peer : peers_) {
    for (auto& [channel, inbox] : peer.inboxes) inbox.posted.clear();
    if (peer.socket) peer.outgoing.push_back({{Header::Kind::goodbye}});
  }
  const auto is_done = [](const Peer& peer) {
    return !peer.socket || (peer.has_left && peer.outgoing.empty());
  };
  while (!has_failed() && !std::ranges::all_of(peers_, is_done)) make_progress(std::chrono::seconds(1));
}

// Ids start again after two billion, and a receipt that was posted ahead may have held its own since then.
int TcpCommunicator::open_transfer(size_t num_bytes) {
  while (true) {
    const auto id = static_cast<int>(num_opened_++ % std::numeric_limits<int>::max());
    if (transfers_.try_emplace(id, TransferState{num_bytes}).second) return id;
  }
}

void TcpCommunicator::make_progress(std::chrono::milliseconds longest_wait) {
  for (int rank = 0; rank < size(); ++rank) {
    const Peer& peer = peers_[rank];
    events_[rank] = {peer.socket.get(), static_cast<short>(POLLIN | (peer.outgoing.empty() ? 0 : POLLOUT))};
  }
  if (::poll(events_.data(), events_.size(), static_cast<int>(longest_wait.count())) <= 0) return;
  for (int rank = 0; rank < size() && !has_failed(); ++rank) {
    if ((events_[rank].revents & ~POLLOUT) != 0) read_from(rank);
    if ((events_[rank].revents & POLLOUT) != 0) write_to(rank);
  }
}

void TcpCommunicator::write_to(int rank) {
  Peer& peer = peers_[rank];
  while (peer.socket && !peer.outgoing.empty()) {
    Frame& frame = peer.outgoing.front();
    std::array rest = rest_of(std::as_bytes(std::span(&frame.header, 1)), frame.payload, frame.num_sent);
    const msghdr message{.msg_iov = rest.data(), .msg_iovlen = rest.size()};
    const ssize_t count = sendmsg(peer.socket.get(), &message, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count < 0) return;  // if the connection is lost, reading from it says so
    frame.num_sent += count;
    if (frame.num_sent < sizeof(Header) + frame.payload.size()) return;
    if (frame.header.kind == Header::Kind::last_part) transfers_[frame.transfer_id].has_ended = true;
    peer.outgoing.pop_front();
  }
}

void TcpCommunicator::read_from(int rank) {
  Peer& peer = peers_[rank];
  Header& header = peer.incoming;
  while (!has_failed()) {
    const bool is_in_header = peer.num_received < sizeof(Header);
    const std::span<std::byte> rest =
        is_in_header ? std::as_writable_bytes(std::span(&header, 1)).subspan(peer.num_received)
                     : std::span(peer.inboxes[header.channel].arriving)
                           .last(sizeof(Header) + header.num_bytes - peer.num_received);
    const ssize_t count = recv(peer.socket.get(), rest.data(), rest.size(), MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN)) return lose(rank);
    if (count < 0) return;
    peer.num_received += count;
    if (peer.num_received < sizeof(Header)) continue;

    Inbox& inbox = peer.inboxes[header.channel];
    if (is_in_header) inbox.arriving.resize(inbox.arriving.size() + header.num_bytes);
    if (peer.num_received < sizeof(Header) + header.num_bytes) continue;
    peer.num_received = 0;
    if (header.kind == Header::Kind::goodbye) peer.has_left = true;
    if (header.kind == Header::Kind::last_part) {
      inbox.arrived.push_back(std::exchange(inbox.arriving, {}));
      match(rank, inbox);
    }
  }
}

void TcpCommunicator::match(int rank, Inbox& inbox) {
  if (inbox.arrived.empty() || inbox.posted.empty()) return;
  const std::vector<std::byte>& message = inbox.arrived.front();
  const auto [transfer_id, room] = inbox.posted.front();
  if (message.size() > room.size()) return fail(fmt::format("a message from rank {} is too long", rank));
  std::ranges::copy(message, room.begin());
  transfers_[transfer_id] = {message.size(), /*has_ended=*/true};
  inbox.arrived.pop_front();
  inbox.posted.pop_front();
}

// Other ranks leave it to rank 0 to notice, or all would end at once and it could not tell which was first.
void TcpCommunicator::lose(int rank) {
  peers_[rank].socket = {};
  if (peers_[rank].has_left || (rank != 0 && this->rank() != 0)) return;
  fail(fmt::format("rank {} (on {}) has ended, or the connection to it is lost", rank, peers_[rank].host));
}

}  // namespace moraine
