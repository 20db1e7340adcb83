#include "program.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/file.h"

namespace moraine::testing {

using namespace std::chrono_literals;

Program::Program(std::vector<std::string> arguments, std::string_view input, int output,
                 const std::vector<std::string>& launcher) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, files_.write("in", input).c_str(), O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, files_.write("out", "").c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, files_.write("err", "").c_str(), O_WRONLY, 0);
  if (output >= 0) posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);

  arguments.insert(arguments.begin(), moraine_binary());
  arguments.insert(arguments.begin(), launcher.begin(), launcher.end());
  std::vector<char*> pointers(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) pointers[i] = arguments[i].data();
  std::string offline = "HF_HUB_OFFLINE=1";
  std::vector<char*> environment = {offline.data(), nullptr};
  const int error = posix_spawn(&pid_, pointers[0], &actions, nullptr, pointers.data(), environment.data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw Error("cannot start {}", arguments[0]);
}

Program::~Program() {
  if (pid_ != 0) {
    signal(SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
  // The status would not show a report from another rank, or from a server that was then killed.
  std::ifstream log(files_.path() / "err");
  const std::string text(std::istreambuf_iterator<char>(log), {});
  for (const char* mark : {"Sanitizer", ": runtime error: "}) {
    EXPECT_EQ(text.find(mark), std::string::npos) << text;
  }
}

std::string Program::await_log(std::string_view text) const {
  const auto deadline = std::chrono::steady_clock::now() + 120s;
  while (true) {
    const std::string log = read_text(files_.path() / "err");
    const size_t at = log.find(text);
    if (const size_t end = log.find('\n', at); end != std::string::npos) {
      return log.substr(at + text.size(), end - at - text.size());
    }
    if (std::chrono::steady_clock::now() > deadline) throw Error("no \"{}\" in the log: {}", text, log);
    std::this_thread::sleep_for(5ms);
  }
}

void Program::signal(int number) const { kill(pid_, number); }

Outcome Program::wait() {
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), read_text(files_.path() / "out"),
          read_text(files_.path() / "err")};
}

void expect_failure(const Outcome& outcome, int status, const std::string& part) {
  EXPECT_EQ(outcome.status, status) << outcome.err;
  EXPECT_THAT(outcome.err, ::testing::HasSubstr(part));
  EXPECT_THAT(outcome.err, ::testing::MatchesRegex("([0-9:]+ info [^\n]*\n)*[0-9:]+ error [^\n]*\n"));
  EXPECT_EQ(outcome.out, "");
}

}  // namespace moraine::testing
