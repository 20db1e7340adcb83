#include <fcntl.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <map>
#include <sstream>

#include "base/file.h"
#include "program.h"
#include "support/errors.h"

// What holds for every command.
namespace moraine::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

// The indented lines of a help page, by their first word.
std::map<std::string, std::string> help_entries(const std::vector<std::string>& arguments) {
  std::map<std::string, std::string> entries;
  std::istringstream lines(run_program(arguments).out);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("  ")) entries[line.substr(2, line.find(' ', 2) - 2)] = line;
  }
  return entries;
}

TEST(Help, EveryFlagHasTextAndIsInTheManual) {
  const std::string manual = read_text(fixture("../../docs/reference/commands.md"));
  const auto commands = help_entries({"--help"});
  ASSERT_GE(commands.size(), 8);
  for (const auto& [command, summary] : commands) {
    EXPECT_THAT(manual, HasSubstr("\n## " + command + "\n"));
    const auto flags = help_entries({command, "--help"});
    EXPECT_TRUE(flags.contains("--revision")) << command;
    for (const auto& [names, line] : flags) {
      EXPECT_THAT(line, ContainsRegex("^  [^ ].*  [^ ]+ [^ ]+")) << command;
      const std::string name = names.substr(names.find(',') + 1);
      EXPECT_TRUE(::testing::Value(manual, ContainsRegex(name + "[] `]"))) << name << " is not in the manual";
    }
  }
}

TEST(Help, LeavesOutWhatACommandWarnsOf) {
  const TempDir folder;
  const std::string text = folder.write("text", "A text of a few tokens.");
  const std::vector<std::pair<std::string, std::vector<std::string>>> cases = {
      {"--tensor-parallel-size", {"quantize", folder.path() / "out", "--scheme", "w8a8-dynamic", "-tp", "2"}},
      {"--enforce-eager", {"perplexity", "--text", text, "--enforce-eager"}},
      {"--max-num-seqs", {"inspect", "--max_num_seqs=2"}},
      {"--port", {"plan", "--port", "1"}},
      {"--max-logprobs", {"chat", "--max-logprobs", "1"}},
      {"--limit-mm-per-prompt",
       {"bench", "--input-len", "4", "--output-len", "2", "--limit-mm-per-prompt.image", "1"}},
      {"--eplb-config.use_async",
       {"plan", "--eplb-config.window_size", "9", "--eplb-config.use_async=false"}},
      {"--compilation-config 3", {"plan", "--compilation-config", "3"}},
  };
  for (auto [flag, arguments] : cases) {
    EXPECT_THAT(run_program({arguments[0], "--help"}).out, Not(HasSubstr("  " + flag + " ")));
    arguments.insert(arguments.begin() + 1, tiny_model());
    const Outcome outcome = run_program(arguments);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_THAT(outcome.err, HasSubstr("no effect here: " + flag + "\n"));
  }
}

TEST(EveryCommand, FailsIfItsResultsDoNotFit) {
  const int full = open("/dev/full", O_WRONLY | O_CLOEXEC);
  for (const std::vector<std::string>& arguments :
       {std::vector<std::string>{"--version"}, on_tiny_model("run-batch", {"-i", "-"}),
        on_tiny_model("chat", {"-q", "Hi", "--max-tokens", "2"}), on_tiny_model("inspect"),
        on_tiny_model("plan"), on_tiny_model("perplexity", {"--text", "/dev/stdin"}),
        on_tiny_model("bench", {"--input-len", "4", "--output-len", "2"})}) {
    const Outcome outcome = Program(arguments, "A line of a few tokens.", full).wait();
    EXPECT_EQ(outcome.status, 1) << arguments[0];
    EXPECT_THAT(outcome.err, says("cannot write to stdout", "No space")) << arguments[0];
  }
  close(full);
}

}  // namespace
}  // namespace moraine::testing
