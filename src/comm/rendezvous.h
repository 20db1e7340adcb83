#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/sha256.h"
#include "base/tcp.h"
#include "comm/cluster_node.h"
#include "comm/tcp_communicator.h"

namespace moraine {

// How ranks without a launcher find each other, in whatever order they start. Each applies to rank 0, which
// then tells all where the others listen. Until then any node may be started again without the others, and
// afterwards nothing listens any more.
class Rendezvous {
 public:
  // Long enough for the head node to download a model first.
  static constexpr std::chrono::minutes kPatience{60};

  // For the node's first rank. Rank 0 begins to listen, and any other returns once rank 0 has accepted it.
  explicit Rendezvous(const ClusterNode& node);

  int head_port() const { return node_.is_head() ? listener_->port() : node_.head_port; }

  // Returns a connection to each other rank, by rank. `check` is called now and then, and may throw.
  std::vector<TcpCommunicator::Connection> meet(std::function<void()> check);

 private:
  using Clock = std::chrono::steady_clock;
  struct Address;
  struct Application;

  int rank() const { return node_.ranks.front(); }
  Descriptor& socket_of(int rank) { return connections_.at(rank).socket; }
  TcpStream patient(Descriptor socket) const;
  void keep(int rank, TcpStream& stream);

  void apply_to_head();
  TcpStream reach_head() const;
  std::vector<Address> await_addresses();
  void connect_to_others();

  void listen_as_head();
  void gather_ranks();
  std::string objection_to(const Application& application);
  void accept_ranks(const std::function<void(TcpStream&)>& admit);

  ClusterNode node_;
  std::string key_;
  Digest program_;
  Clock::time_point deadline_ = Clock::now() + kPatience;
  std::function<void()> check_ = [] {};
  std::optional<TcpListener> listener_;
  std::vector<TcpCommunicator::Connection> connections_;
};

// The key from the environment. Throws an Error if there is none that will do.
std::string cluster_key();

}  // namespace moraine
