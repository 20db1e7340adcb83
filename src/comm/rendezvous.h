#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/sha256.h"
#include "base/tcp.h"
#include "comm/cluster_node.h"

namespace moraine {

// How ranks without a launcher find each other, in whatever order they start. Each applies to rank 0, which
// then tells all where the others listen. Nothing listens any more once they have met.
class Rendezvous {
 public:
  static constexpr std::chrono::minutes kPatience{10};

  // For the node's first rank. Rank 0 begins to listen, and any other returns once rank 0 has accepted it.
  explicit Rendezvous(const ClusterNode& node);

  int head_port() const { return node_.is_head() ? listener_->port() : node_.head_port; }

  // Returns a connection to each other rank, by rank.
  std::vector<Descriptor> meet();

 private:
  using Clock = std::chrono::steady_clock;
  struct Address;
  struct Application;

  int rank() const { return node_.ranks.front(); }
  TcpStream patient(Descriptor socket) const;

  void apply_to_head();
  TcpStream reach_head() const;
  void connect_to_others();

  void gather_ranks();
  std::string objection_to(const Application& application);
  void accept_ranks(const std::function<void(TcpStream&)>& admit);

  ClusterNode node_;
  std::string key_;
  Digest program_;
  Clock::time_point deadline_ = Clock::now() + kPatience;
  std::optional<TcpListener> listener_;
  std::vector<Descriptor> sockets_;
};

}  // namespace moraine
