#include "comm/world.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <numeric>

#include "comm/deadline.h"
#include "comm/local_ranks.h"
#include "comm/mpi_communicator.h"
#include "comm/watchdog.h"

namespace moraine {
namespace {

using std::chrono::seconds;

// What each rank tells all the others when they meet.
struct Introduction {
  std::array<char, 256> host{};
  ino_t pid_namespace = 0;
  pid_t pid = 0;
  cpu_set_t cores{};
  seconds timeout{};  // rank 0's counts

  std::string name(int rank) const { return fmt::format("rank {} (pid {} on {})", rank, pid, host.data()); }
};

std::vector<Introduction> introduce(int num_ranks, seconds timeout) {
  Introduction own{.pid = getpid(), .timeout = timeout};
  gethostname(own.host.data(), own.host.size() - 1);
  struct stat pid_namespace{};
  stat("/proc/self/ns/pid", &pid_namespace);
  own.pid_namespace = pid_namespace.st_ino;
  sched_getaffinity(0, sizeof own.cores, &own.cores);

  std::vector<Introduction> all(num_ranks);
  MpiCommunicator::all_gather(std::as_bytes(std::span(&own, 1)), std::as_writable_bytes(std::span(all)));
  return all;
}

Topology machines_of(const std::vector<Introduction>& ranks) {
  std::vector<int> labels;
  labels.reserve(ranks.size());
  for (const Introduction& rank : ranks) {
    labels.push_back(std::ranges::find(ranks, rank.host, &Introduction::host) - ranks.begin());
  }
  return Topology(labels);
}

class MpiWorld final : public World {
 public:
  MpiWorld(std::unique_ptr<LocalRanks> local_ranks, seconds timeout)
      : local_ranks_(std::move(local_ranks)),
        communicator_(MpiCommunicator::start()),
        ranks_(introduce(communicator_->size(), timeout)),
        machines_(machines_of(ranks_)),
        timeout_(ranks_[0].timeout) {
    watchdog_.emplace(*communicator_, watched_peers(), timeout_, [this] { start_last_deadline(); });
  }

  ~MpiWorld() override {
    if (communicator_->rank() == 0) dismiss_workers(*communicator_);
    watchdog_.reset();
    if (communicator_->has_failed()) return;
    const Deadline deadline(2 * timeout_, "a rank was lost while the ranks were leaving");
    MpiCommunicator::finalize();
    if (local_ranks_) local_ranks_->expect_ranks_to_leave();
  }

  Communicator& communicator() override { return *communicator_; }
  const Topology& machines() const override { return machines_; }

  int num_sharing_cores() const override {
    return static_cast<int>(std::ranges::count_if(ranks_, [this](const Introduction& rank) {
      return rank.host == own().host && CPU_EQUAL(&rank.cores, &own().cores);
    }));
  }

 private:
  const Introduction& own() const { return ranks_[communicator_->rank()]; }

  // Rank 0 watches all, and all watch rank 0. Ctrl-Z stops rank 0 alone.
  std::vector<Watchdog::Peer> watched_peers() const {
    std::vector<Watchdog::Peer> peers;
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
      if ((rank == 0) == (communicator_->rank() == 0)) continue;
      const Introduction& peer = ranks_[rank];
      const bool is_here = peer.host == own().host && peer.pid_namespace == own().pid_namespace;
      peers.push_back({rank, peer.name(rank), is_here ? Process(peer.pid) : Process(), rank == 0});
    }
    return peers;
  }

  // The thread that must notice may be deep in loading, or in a long step.
  void start_last_deadline() { last_deadline_.emplace(timeout_, communicator_->failure()); }

  std::unique_ptr<LocalRanks> local_ranks_;
  std::unique_ptr<MpiCommunicator> communicator_;
  std::vector<Introduction> ranks_;
  Topology machines_;
  seconds timeout_;
  std::optional<Deadline> last_deadline_;
  std::optional<Watchdog> watchdog_;
};

// Starts `num_local_ranks` first, unless that is 0.
std::shared_ptr<World> meet(int num_local_ranks, seconds timeout) {
  constexpr seconds kPatience(120);
  const Deadline deadline(kPatience,
                          fmt::format("the ranks did not all start within {} s", kPatience.count()));
  return std::make_shared<MpiWorld>(
      num_local_ranks > 0 ? std::make_unique<LocalRanks>(num_local_ranks) : nullptr, timeout);
}

std::optional<int> number_in_environment(const char* name) {
  const char* text = std::getenv(name);
  return text == nullptr ? std::nullopt : std::optional(std::atoi(text));
}

}  // namespace

void dismiss_workers(Communicator& communicator) {
  std::vector<int> workers(communicator.size() - 1);
  std::iota(workers.begin(), workers.end(), 1);
  try {
    communicator.send_message(workers, {});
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
  if (!world) met = world = meet(find_launch() ? 0 : num_ranks, timeout);
  if (const int size = world->communicator().size(); size != num_ranks) {
    throw Error("the launcher started {} ranks, but -tp times -dp is {}; make them equal", size, num_ranks);
  }
  return world;
}

std::shared_ptr<World> join_rank_zero() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // for a launcher that is killed outright
  return meet(0, seconds());
}

}  // namespace moraine
