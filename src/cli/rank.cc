#include "cli/rank.h"

#include <csignal>

#include "base/log.h"
#include "comm/local_ranks.h"
#include "engine/execution/worker_loop.h"

namespace moraine::cli {
namespace {

void begin_as_own_rank(std::string_view command, bool is_first) {
  if (const std::optional<Launch> launch = find_launch(); !launch || (launch->rank == 0) != is_first) {
    throw Error("`moraine {}` is how moraine starts its own ranks; give -tp, -dp or -pp to another command",
                command);
  }
  // systemd and Slurm signal every process of a job, and rank 0 needs its ranks while it drains.
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, SIG_IGN);
}

}  // namespace

RankRole::RankRole(const EngineOptions& options) {
  const std::optional<Launch> launch = find_launch();
  if (!launch) return;
  if (options.parallel.world_size() > 1) {
    is_worker_ = launch->rank > 0;
    if (!is_worker_) {
      world_ =
          lead_ranks(options.parallel.world_size(), std::chrono::seconds(options.parallel.rank_timeout_s));
    }
  } else if (launch->rank == 1) {
    log_warning("each of the {} launched processes runs by itself; to make them one, give -tp, -dp or -pp",
                launch->size);
  }
}

void stand_in() {
  begin_as_own_rank(kStandInCommand, /*is_first=*/true);
  stand_in_for_rank_zero();
}

void run_as_worker() {
  begin_as_own_rank(kWorkerCommand, /*is_first=*/false);
  log_errors_only();  // rank 0 has said the rest
  const std::shared_ptr<World> world = join_rank_zero();
  try {
    run_workers(*world);
  } catch (const std::exception& error) {
    throw Error("rank {} stops: {}", world->communicator().rank(), error.what());
  }
}

}  // namespace moraine::cli
