#include "comm/world.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <fstream>
#include <numeric>

#include "comm/deadline.h"
#include "comm/rank_group.h"
#include "comm/rendezvous.h"
#include "comm/watchdog.h"

namespace moraine {
namespace {

using std::chrono::seconds;

// What each rank tells all the others when they meet.
struct Introduction {
  std::array<char, 256> host{};
  std::array<char, 40> boot_id{};  // machines may have the same name
  ino_t pid_namespace = 0;
  pid_t pid = 0;
  cpu_set_t cores{};
  seconds timeout{};  // rank 0's counts

  std::string name(int rank) const { return fmt::format("rank {} (pid {} on {})", rank, pid, host.data()); }
  bool shares_machine_with(const Introduction& other) const {
    return host == other.host && boot_id == other.boot_id;
  }
};

std::vector<int> workers_of(const Communicator& communicator) {
  std::vector<int> workers(communicator.size() - 1);
  std::iota(workers.begin(), workers.end(), 1);
  return workers;
}

Introduction own_introduction(seconds timeout) {
  Introduction own{.pid = getpid(), .timeout = timeout};
  gethostname(own.host.data(), own.host.size() - 1);
  std::ifstream("/proc/sys/kernel/random/boot_id").getline(own.boot_id.data(), own.boot_id.size());
  struct stat pid_namespace{};
  stat("/proc/self/ns/pid", &pid_namespace);
  own.pid_namespace = pid_namespace.st_ino;
  sched_getaffinity(0, sizeof own.cores, &own.cores);
  return own;
}

std::vector<Introduction> introduce(Communicator& communicator, seconds timeout) {
  constexpr std::string_view kWhat = "the introductions";
  std::vector<Introduction> all(communicator.size(), own_introduction(timeout));
  const auto bytes_of = [&all](int rank) { return std::as_writable_bytes(std::span(all).subspan(rank, 1)); };
  const std::span<std::byte> of_all = std::as_writable_bytes(std::span(all));
  if (communicator.rank() > 0) {
    communicator.wait(communicator.send(0, Channel::calls, bytes_of(0)), kWhat);
    communicator.wait(communicator.receive(0, Channel::calls, of_all), kWhat);
    return all;
  }
  const std::vector<int> workers = workers_of(communicator);
  for (const int rank : workers) {
    communicator.wait(communicator.receive(rank, Channel::calls, bytes_of(rank)), kWhat);
  }
  for (const int rank : workers) communicator.wait(communicator.send(rank, Channel::calls, of_all), kWhat);
  return all;
}

Topology machines_of(const std::vector<Introduction>& ranks) {
  std::vector<int> labels;
  labels.reserve(ranks.size());
  for (const Introduction& rank : ranks) {
    const auto is_neighbour = [&rank](const Introduction& other) { return rank.shares_machine_with(other); };
    labels.push_back(std::ranges::find_if(ranks, is_neighbour) - ranks.begin());
  }
  return Topology(labels);
}

class WatchedWorld final : public World {
 public:
  WatchedWorld(std::unique_ptr<RankGroup> group, seconds timeout)
      : group_(std::move(group)),
        communicator_(group_->communicator()),
        ranks_(introduce(communicator_, timeout)),
        machines_(machines_of(ranks_)),
        timeout_(ranks_[0].timeout) {
    watchdog_.emplace(communicator_, watched_peers(), timeout_, [this] { start_last_deadline(); });
  }

  ~WatchedWorld() override {
    if (communicator_.rank() == 0) {
      if (std::uncaught_exceptions() > 0 && !group_->has_launcher()) communicator_.fail("rank 0 has failed");
      dismiss_workers(communicator_);
    }
    watchdog_.reset();
    if (communicator_.has_failed()) return;
    const Deadline deadline(2 * timeout_, "a rank was lost while the ranks were leaving");
    group_->finalize();
  }

  Communicator& communicator() override { return communicator_; }
  const Topology& machines() const override { return machines_; }

  int num_sharing_cores() const override {
    return static_cast<int>(std::ranges::count_if(ranks_, [this](const Introduction& rank) {
      return rank.shares_machine_with(own()) && CPU_EQUAL(&rank.cores, &own().cores);
    }));
  }

 private:
  const Introduction& own() const { return ranks_[communicator_.rank()]; }

  // Rank 0 watches all, and all watch rank 0. Ctrl-Z stops rank 0 alone.
  std::vector<Watchdog::Peer> watched_peers() const {
    std::vector<Watchdog::Peer> peers;
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
      if ((rank == 0) == (communicator_.rank() == 0)) continue;
      const Introduction& peer = ranks_[rank];
      const bool is_here = peer.shares_machine_with(own()) && peer.pid_namespace == own().pid_namespace;
      peers.push_back({rank, peer.name(rank), is_here ? Process(peer.pid) : Process(), rank == 0});
    }
    return peers;
  }

  // The thread that must notice may be deep in loading, or in a long step.
  void start_last_deadline() { last_deadline_.emplace(timeout_, communicator_.failure()); }

  std::unique_ptr<RankGroup> group_;
  Communicator& communicator_;
  std::vector<Introduction> ranks_;
  Topology machines_;
  seconds timeout_;
  std::optional<Deadline> last_deadline_;
  std::optional<Watchdog> watchdog_;
};

Deadline deadline_to_start() {
  constexpr seconds kPatience(120);
  return {kPatience, fmt::format("the ranks did not all start within {} s", kPatience.count())};
}

// Starts `num_local_ranks` first, unless that is 0.
std::shared_ptr<World> meet_over_mpi(int num_local_ranks, seconds timeout) {
  const Deadline deadline = deadline_to_start();
  return std::make_shared<WatchedWorld>(start_mpi_group(num_local_ranks), timeout);
}

std::optional<ClusterNode>& head_node() {
  static std::optional<ClusterNode> node;
  return node;
}

std::shared_ptr<World> meet_over_tcp(const ClusterNode& node, seconds timeout) {
  std::unique_ptr<RankGroup> group = start_tcp_group(node);
  const Deadline deadline = deadline_to_start();
  return std::make_shared<WatchedWorld>(std::move(group), timeout);
}

std::optional<int> number_in_environment(const char* name) {
  const char* text = std::getenv(name);
  return text == nullptr ? std::nullopt : std::optional(std::atoi(text));
}

}  // namespace

void dismiss_workers(Communicator& communicator) {
  try {
    communicator.send_message(workers_of(communicator), {});
  } catch (const RankFailure&) {  // NOLINT(bugprone-empty-catch): they fail too, or their launcher ends them
  }
}

std::optional<Launch> find_launch() {
  const std::optional<int> rank = number_in_environment("PMIX_RANK");
  if (const auto size = number_in_environment("OMPI_COMM_WORLD_SIZE"); rank && size) return {{*rank, *size}};
  if (const auto size = number_in_environment("SLURM_STEP_NUM_TASKS"); size > 1) {
    return {{number_in_environment("SLURM_PROCID").value_or(0), *size}};
  }
  return std::nullopt;
}

std::shared_ptr<World> lead_ranks(int num_ranks, seconds timeout) {
  static std::weak_ptr<World> met;
  std::shared_ptr<World> world = met.lock();
  if (!world) {
    met = world = head_node() ? meet_over_tcp(*head_node(), timeout)
                              : meet_over_mpi(find_launch() ? 0 : num_ranks, timeout);
  }
  if (const int size = world->communicator().size(); size != num_ranks) {
    throw Error("the launcher started {} ranks, but -tp, -dp and -pp make {}; the two must be equal", size,
                num_ranks);
  }
  return world;
}

std::shared_ptr<World> join_rank_zero() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // for a launcher that is killed outright
  return meet_over_mpi(0, seconds());
}

void become_head_node(const ClusterNode& node) {
  cluster_key();  // so that a missing one is reported before a download
  head_node() = node;
}

std::shared_ptr<World> join_head_node(const ClusterNode& node) { return meet_over_tcp(node, seconds()); }

}  // namespace moraine
