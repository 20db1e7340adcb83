#include "cli/commands.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <new>

#include "base/log.h"
#include "cli/output.h"
#include "cli/parsing/spelling.h"
#include "cli/rank.h"
#include "comm/local_ranks.h"
#include "comm/rank_group.h"
#include "comm/world.h"
#include "server/router/messages.h"

namespace moraine::cli {
namespace {

struct Command {
  std::string_view name;
  void (*run)(CommandLine&);
  const char* summary;
};

constexpr std::array kCommands = {
    Command{"serve", serve, "Serve one or several models over HTTP, with OpenAI's API"},
    Command{"run-batch", run_batch, "Answer a file of requests in OpenAI's batch format"},
    Command{"chat", chat, "Talk to a model in the terminal"},
    Command{"inspect", inspect, "Describe a model and list its problems, without loading it"},
    Command{"quantize", quantize, "Write a quantised copy of a model, in ModelSlim's format"},
    Command{"perplexity", perplexity, "Measure how well a model predicts a text, or follows another"},
    Command{"plan", plan, "Say what a deployment will do on any platform, from config.json alone"},
    Command{"bench", bench, "Measure the speed of prefill and decode"},
};

std::string overview() {
  std::string text = "Usage: moraine COMMAND MODEL [FLAGS]\n\nCommands:\n";
  for (const Command& command : kCommands) text += fmt::format("  {:<12}{}\n", command.name, command.summary);
  return text +
         "\nMODEL is a folder, a GGUF file or a Hugging Face id. `moraine COMMAND --help` lists a command's "
         "flags.\n";
}

// A word that is not even like a command may be a key.
[[noreturn]] void refuse_command(const std::string& word) {
  std::vector<std::string> names;
  names.reserve(kCommands.size());
  for (const Command& command : kCommands) names.emplace_back(command.name);
  if (const auto closest = closest_name(word, names)) {
    throw UsageError("there is no command \"{}\" (did you mean {}?)", word, *closest);
  }
  throw UsageError("the first argument must be a command: {}", fmt::join(names, ", "));
}

void dispatch(const std::vector<std::string>& arguments, std::string& help_command) {
  if (arguments.empty()) throw UsageError("a command is needed, as in `moraine serve MODEL`");
  const std::string& name = arguments.front();
  if (name == "--help" || name == "-h" || name == "help") return print(overview());
  if (name == "--version" || name == "-v") return print(fmt::format("moraine {}\n", release()));

  if (name == kWorkerCommand) return run_as_worker();
  if (name == kStandInCommand) return stand_in();
  if (name == kNodeRankCommand) return run_as_rank_of_node(std::span(arguments).subspan(1));
  if (name == kModelCommand) return serve_for_router();

  const auto* command = std::ranges::find(kCommands, name, &Command::name);
  if (command == kCommands.end()) refuse_command(name);
  help_command = fmt::format("moraine {} --help", name);
  CommandLine line(name, command->summary, {arguments.begin() + 1, arguments.end()});
  command->run(line);
}

}  // namespace

const char* release() { return MORAINE_VERSION; }

int run(const std::vector<std::string>& arguments) {
  // A write to a closed pipe, or past the limit on a file's size, then fails like any other.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);

  std::string help_command = "moraine --help";
  try {
    dispatch(arguments, help_command);
    return 0;
  } catch (const HelpShown&) {
    return 0;
  } catch (const UsageError& error) {
    log_error("{}; see `{}`", error.what(), help_command);
    return 2;
  } catch (const std::bad_alloc&) {
    log_error("out of memory; try --quantization w8a8-dynamic, or a smaller --max-model-len");
  } catch (const std::exception& error) {
    log_error("{}", error.what());
  }
  return 1;
}

}  // namespace moraine::cli
