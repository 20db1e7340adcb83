#include "comm/tcp_communicator.h"

#include <gmock/gmock.h>
#include <sys/socket.h>

#include <algorithm>
#include <memory>
#include <random>
#include <thread>

#include "comm/message_socket.h"
#include "support/errors.h"

namespace moraine::testing {
namespace {

using Message = std::vector<std::byte>;

std::vector<std::unique_ptr<TcpCommunicator>> connected_ranks(int size) {
  std::vector<std::vector<TcpCommunicator::Connection>> sockets(size);
  for (auto& of_rank : sockets) of_rank.resize(size);
  std::vector<std::unique_ptr<TcpCommunicator>> ranks;
  for (int rank = 0; rank < size; ++rank) {
    for (int peer = rank + 1; peer < size; ++peer) {
      sockets[rank][peer].host = fmt::format("host {}", peer);
      std::tie(sockets[rank][peer].socket, sockets[peer][rank].socket) = make_socket_pair(SOCK_STREAM);
    }
    ranks.push_back(std::make_unique<TcpCommunicator>(rank, std::move(sockets[rank])));
  }
  return ranks;
}

// Empty, small, or within a byte of a whole number of frames.
Message message_between(int from, int to, int index) {
  std::mt19937 random(from + 10 * to + 100 * index);
  const std::array<size_t, 3> sizes = {0, random() % 100, (1 << 20) * (1 + random() % 2) + random() % 3 - 1};
  Message message(sizes[(from + to + index) % sizes.size()]);
  for (size_t at = 0; at < message.size(); at += 1 + at / 64) message[at] = static_cast<std::byte>(random());
  return message;
}

TEST(TcpCommunicator, KeepsEachChannelInOrderWhenAllSendBeforeAnyReceives) {
  constexpr int kSize = 3;
  constexpr int kNumMessages = 6;
  const auto channel_of = [](int index) {
    return Channel{static_cast<int>(Channel::first_free) + index % 2};
  };
  const auto ranks = connected_ranks(kSize);
  const auto exchange = [&](TcpCommunicator& own) {
    std::vector<Message> messages;
    std::vector<Communicator::Transfer> sent;
    for (int peer = 0; peer < kSize; ++peer) {
      for (int index = 0; index < kNumMessages; ++index) {
        messages.push_back(message_between(own.rank(), peer, index));
        sent.push_back(own.send(peer, channel_of(index), messages.back()));
      }
    }
    Message room(3 << 20);
    for (int peer = kSize - 1; peer >= 0; --peer) {
      own.cancel(own.receive(peer, Channel::calls, room));
      for (const int index : {1, 3, 0, 5, 2, 4}) {
        const size_t size = own.wait(own.receive(peer, channel_of(index), room), "a test");
        EXPECT_TRUE(Message(room.begin(), room.begin() + size) == message_between(peer, own.rank(), index));
      }
    }
    for (const Communicator::Transfer transfer : sent) own.wait(transfer, "a test");
    own.finalize();
    EXPECT_FALSE(own.has_failed());
  };
  std::vector<std::jthread> threads;
  threads.reserve(kSize);
  for (const auto& rank : ranks) threads.emplace_back(exchange, std::ref(*rank));
}

TEST(TcpCommunicator, AHeartbeatOvertakesALongMessage) {
  const auto ranks = connected_ranks(2);
  const Message message(32 << 20);
  const auto long_one = ranks[0]->send(1, Channel::calls, message);
  ranks[0]->send(1, Channel::heartbeats, {});
  const auto heartbeat = ranks[1]->receive(0, Channel::heartbeats, {});
  while (!ranks[1]->poll(heartbeat)) ASSERT_FALSE(ranks[0]->poll(long_one));
}

TEST(TcpCommunicator, OnlyRankZeroReportsALostRank) {
  auto ranks = connected_ranks(3);
  ranks[2].reset();
  EXPECT_FALSE(ranks[1]->poll(ranks[1]->receive(2, Channel::calls, {})));
  EXPECT_FALSE(ranks[1]->has_failed());
  EXPECT_THAT([&] { ranks[0]->wait(ranks[0]->receive(1, Channel::calls, {}), "a test"); },
              fails_with("rank 2 (on host 2) has ended"));
}

TEST(TcpCommunicator, RefusesAMessageThatPassesItsRoom) {
  const auto ranks = connected_ranks(2);
  const Message message(5);
  Message room(4);
  ranks[0]->send(1, Channel::calls, message);
  EXPECT_THAT([&] { ranks[1]->wait(ranks[1]->receive(0, Channel::calls, room), "a test"); },
              fails_with("too long"));
}

}  // namespace
}  // namespace moraine::testing
