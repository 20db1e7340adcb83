#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "base/machine_share.h"
#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/flags/server_flags.h"
#include "cli/rank.h"
#include "cli/serve/several_models.h"
#include "comm/world.h"
#include "server/router/router_link.h"
#include "server/server.h"

namespace moraine::cli {
namespace {

// Each client takes a descriptor, and the usual soft limit is only 1,024.
void allow_many_connections() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void exit_on_signals() {
  for (const int signal : {SIGINT, SIGTERM, SIGALRM}) {
    std::signal(signal, [](int /*signal*/) { std::_Exit(0); });
  }
}

void prepare_process(const ServerOptions& options) {
  exit_on_signals();  // until the server takes them over there is nothing to put in order: a download resumes
  allow_many_connections();
  if (options.router.memory_bytes) limit_memory(*options.router.memory_bytes);
}

// The engine stops between steps. One that is long, or stuck, serves nobody any more.
void limit_time_to_stop() {
  exit_on_signals();
  alarm(10);
}

void serve_several(const CommandLine::Division& division) {
  ServerOptions options{.version = release()};
  CommandLine line(division.shared);
  add_server_flags(line, options);
  line.check([&options] { take_key_from_environment(options); });
  line.parse();
  check_flags_of_models(division.models, options);
  if (find_launch().value_or(Launch{.size = 1}).size > 1) {
    throw Error("several models start their own ranks, on one machine; run this without mpirun or srun");
  }
  prepare_process(options);

  Server server(options);
  auto [models, budget] = survey_models(division.models, options.router);
  // The models' processes have no use for the key, and load the very files that were just checked.
  unsetenv(kKeyVariable);
  setenv("HF_HUB_OFFLINE", "1", 1);
  server.run(std::move(models), budget);
}

// The router tells the operator and the clients of a failure.
ServedModel load_for_router(const RouterLink& router) try {
  RoutedFlags flags(router.setup().flags);
  flags.serving.store_responses_in(router.response_store());
  return flags.serving.load();
} catch (const std::exception& error) {
  router.report({.failure = error.what()});
  std::_Exit(1);
}

}  // namespace

void serve(CommandLine& line) {
  ServerOptions options{.version = release()};
  add_server_flags(line, options);
  ServingFlags flags(line);
  add_flags_of_a_served_model(line, flags);
  const CommandLine::Division division = line.divide_by_model({"Server"});
  if (division.models.size() > 1) return serve_several(division);

  line.check([&options, &flags] {
    take_key_from_environment(options);
    require_no_key(flags.model().name(), options);
  });
  line.parse();
  const RankRole role(flags.engine());
  if (role.is_worker()) return role.work();
  prepare_process(options);

  Server server(std::move(options));  // first, so that a port that is taken does not wait for the model
  ServedModel model = flags.load();
  server.run(model);
  limit_time_to_stop();
}

void serve_for_router() {
  const RouterLink router;
  ServedModel model = load_for_router(router);
  Server server(router);
  server.run(model);
  limit_time_to_stop();
}

}  // namespace moraine::cli
