#include "comm/rank_group.h"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <list>

#include "comm/local_ranks.h"
#include "comm/mpi_communicator.h"
#include "comm/process.h"
#include "comm/rendezvous.h"
#include "comm/spawn.h"
#include "comm/tcp_communicator.h"

namespace moraine {
namespace {

class MpiGroup final : public RankGroup {
 public:
  explicit MpiGroup(int num_local_ranks)
      : local_ranks_(num_local_ranks > 0 ? std::make_unique<LocalRanks>(num_local_ranks) : nullptr),
        communicator_(MpiCommunicator::start()) {}

  Communicator& communicator() override { return *communicator_; }
  bool has_launcher() const override { return true; }

  void finalize() override {
    MpiCommunicator::finalize();
    if (local_ranks_) local_ranks_->expect_ranks_to_leave();
  }

 private:
  std::unique_ptr<LocalRanks> local_ranks_;
  std::unique_ptr<MpiCommunicator> communicator_;
};

class ChildRank {
 public:
  ChildRank(const ClusterNode& node, int head_port, int rank) : rank_(rank) {
    const auto pid = spawn("/proc/self/exe",
                           {"moraine", kNodeRankCommand, node.head_host, std::to_string(head_port),
                            std::to_string(node.world_size), std::to_string(rank)},
                           STDIN_FILENO, STDERR_FILENO);
    if (!pid) throw Error("cannot start rank {}: {}", rank, errno_text());
    pid_ = *pid;
  }

  ~ChildRank() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  ChildRank(const ChildRank&) = delete;
  ChildRank& operator=(const ChildRank&) = delete;

  void let_leave() const { Process(pid_).ends_within(std::chrono::seconds(3)); }

  void require_alive() const {
    if (Process(pid_).ends_within({})) throw Error("rank {} of this node has ended", rank_);
  }

 private:
  int rank_;
  pid_t pid_ = 0;
};

class TcpGroup final : public RankGroup {
 public:
  // Children come after the head node has accepted this one, so that its refusal is heard only once.
  explicit TcpGroup(const ClusterNode& node) {
    Rendezvous rendezvous(node);
    for (const int rank : std::span(node.ranks).subspan(1)) {
      children_.emplace_back(node, rendezvous.head_port(), rank);
    }
    const auto check_children = [this] { std::ranges::for_each(children_, &ChildRank::require_alive); };
    communicator_ = std::make_unique<TcpCommunicator>(node.ranks.front(), rendezvous.meet(check_children));
  }

  Communicator& communicator() override { return *communicator_; }
  bool has_launcher() const override { return false; }

  void finalize() override {
    communicator_->finalize();
    for (const ChildRank& child : children_) child.let_leave();
  }

 private:
  std::unique_ptr<TcpCommunicator> communicator_;
  std::list<ChildRank> children_;  // end first, or each would report the loss of this rank
};

}  // namespace

std::unique_ptr<RankGroup> start_mpi_group(int num_local_ranks) {
  return std::make_unique<MpiGroup>(num_local_ranks);
}

std::unique_ptr<RankGroup> start_tcp_group(const ClusterNode& node) {
  return std::make_unique<TcpGroup>(node);
}

}  // namespace moraine
