#include "cli/rank.h"

#include <csignal>

#include "base/log.h"
#include "engine/ranks/follower.h"

namespace moraine::cli {

RankRole::RankRole(const EngineOptions& options) {
  const std::optional<Launch> launch = find_launch();
  if (!launch) return;
  if (options.layout.num_ranks() > 1) {
    is_follower_ = launch->rank > 0;
    if (!is_follower_) {
      world_ = lead_ranks(options.layout.num_ranks(), std::chrono::seconds(options.rank_timeout_s));
    }
  } else if (launch->rank == 1) {
    log_warning("each of the {} launched processes runs by itself; to make them one, give -tp or -dp",
                launch->size);
  }
}

void follow_front() {
  if (const std::optional<Launch> launch = find_launch(); !launch || launch->rank == 0) {
    throw Error("`moraine {}` is how moraine starts its own ranks; give -tp or -dp to another command",
                kFollowerCommand);
  }
  // systemd and Slurm signal every process of a job, and the front needs its ranks while it drains.
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, SIG_IGN);
  log_errors_only();  // the front has said the rest
  const std::shared_ptr<World> world = join_front();
  try {
    follow_orders(*world);
  } catch (const std::exception& error) {
    throw Error("rank {} stops: {}", world->communicator().rank(), error.what());
  }
}

}  // namespace moraine::cli
