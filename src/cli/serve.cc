#include <sys/resource.h>

#include <csignal>
#include <cstdlib>

#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/rank.h"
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

}  // namespace

void serve(CommandLine& line) {
  ServerOptions options;
  line.add("--host", "HOST", "Address to listen on", options.host);
  line.value("--port", "N", fmt::format("Port to listen on; 0 takes a free one ({})", options.port),
             [&options](const std::string& text) { options.port = parse_integer(text, 0, 65535); });
  line.values("--api-key", "KEY", "Keys that clients must send ($VLLM_API_KEY)",
              [&options](const std::string& key) {
                if (key.empty()) throw UsageError("the key is empty");
                options.api_keys.push_back(key);
              });
  ServingFlags flags(line);
  line.alias("-q", "--quantization");
  line.parse();
  const RankRole role(flags.engine().options);
  if (role.is_follower()) return follow_front();

  const char* key = std::getenv("VLLM_API_KEY");
  if (options.api_keys.empty() && key != nullptr && *key != '\0') options.api_keys.emplace_back(key);

  // Until the server takes these over there is nothing to put in order: a download resumes.
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int /*signal*/) { std::_Exit(0); });
  allow_many_connections();

  Server server(std::move(options));  // first, so that a port that is taken does not wait for the model
  ServedModel model = flags.load();
  server.run(model);
}

}  // namespace moraine::cli
