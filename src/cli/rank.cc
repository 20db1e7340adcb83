#include "cli/rank.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "base/log.h"
#include "comm/local_ranks.h"
#include "comm/rank_group.h"
#include "engine/execution/worker_loop.h"

namespace moraine::cli {
namespace {

[[noreturn]] void refuse_own_command(std::string_view command) {
  throw Error("`moraine {}` is how moraine starts its own ranks; give -tp, -dp or -pp to another command",
              command);
}

void begin_as_own_rank(std::string_view command, bool is_first) {
  const std::optional<Launch> launch = find_launch();
  if (!launch || (launch->rank == 0) != is_first) refuse_own_command(command);
  // systemd and Slurm signal every process of a job, and rank 0 needs its ranks while it drains.
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, SIG_IGN);
}

// Whoever stops a deployment signals all of its nodes, and the head node needs its ranks while it drains.
void outlast_first_signal() {
  for (const int signal : {SIGINT, SIGTERM}) {
    std::signal(signal, [](int /*signal*/) {
      constexpr std::string_view kNotice =
          "This node ends with the head node. A second signal ends it now, and the head node with it.\n";
      for (const int next : {SIGINT, SIGTERM}) std::signal(next, [](int /*signal*/) { std::_Exit(1); });
      std::ignore = write(STDERR_FILENO, kNotice.data(), kNotice.size());
    });
  }
}

void work_for_rank_zero(World& world) {
  log_errors_only();  // rank 0 says the rest
  try {
    run_workers(world);
  } catch (const std::exception& error) {
    throw Error("rank {} stops: {}", world.communicator().rank(), error.what());
  }
}

}  // namespace

RankRole::RankRole(const EngineFlags& flags) {
  const ParallelOptions& parallel = flags.options.parallel;
  if (flags.node) {
    is_worker_ = !flags.node->is_head();
    if (!is_worker_) {
      become_head_node(*flags.node);
      return;
    }
    world_ = join_head_node(*flags.node);
    outlast_first_signal();
    log_info("all {} ranks have met, and {} of them run here", flags.node->world_size,
             flags.node->ranks.size());
    return;
  }
  const std::optional<Launch> launch = find_launch();
  if (!launch) return;
  if (parallel.world_size() > 1) {
    is_worker_ = launch->rank > 0;
    if (!is_worker_) {
      world_ = lead_ranks(parallel.world_size(), std::chrono::seconds(parallel.rank_timeout_s));
    }
  } else if (launch->rank == 1) {
    log_warning("each of the {} launched processes runs by itself; to make them one, give -tp, -dp or -pp",
                launch->size);
  }
}

void RankRole::work() const { world_ ? work_for_rank_zero(*world_) : run_as_worker(); }

void run_as_worker() {
  begin_as_own_rank(kWorkerCommand, /*is_first=*/false);
  work_for_rank_zero(*join_rank_zero());
}

void stand_in() {
  begin_as_own_rank(kStandInCommand, /*is_first=*/true);
  stand_in_for_rank_zero();
}

void run_as_rank_of_node(std::span<const std::string> arguments) {
  if (arguments.size() != 4) refuse_own_command(kNodeRankCommand);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  log_errors_only();
  const auto number = [&](int index, int min, int max) {
    return static_cast<int>(parse_integer(arguments[index], min, max));
  };
  const int world_size = number(2, 2, kMaxRanks);
  work_for_rank_zero(
      *join_head_node({arguments[0], number(1, 1, 65535), world_size, {number(3, 1, world_size - 1)}}));
}

}  // namespace moraine::cli
