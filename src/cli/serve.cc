#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/rank.h"
#include "cli/server_flags.h"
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

}  // namespace

void serve(CommandLine& line) {
  ServerOptions options{.version = release()};
  add_server_flags(line, options);
  ServingFlags flags(line);
  line.section("Server");
  line.add("--profile", "Add the time of each op to /metrics", flags.engine().options.device.profile);
  line.alias("-q", "--quantization");
  line.check([&options, &flags] {
    take_key_from_environment(options);
    if (std::ranges::count(options.api_keys, flags.model().name()) > 0) {
      throw UsageError("the model's name, which logs and replies show, is an API key too");
    }
  });
  line.parse();
  const RankRole role(flags.engine().options);
  if (role.is_worker()) return run_as_worker();

  exit_on_signals();  // until the server takes them over there is nothing to put in order: a download resumes
  allow_many_connections();

  Server server(std::move(options));  // first, so that a port that is taken does not wait for the model
  ServedModel model = flags.load();
  server.run(model);

  // The engine stops between steps. One that is long, or stuck, serves nobody any more.
  exit_on_signals();
  alarm(10);
}

}  // namespace moraine::cli
