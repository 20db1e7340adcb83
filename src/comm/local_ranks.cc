#include "comm/local_ranks.h"

#include <fcntl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/error.h"
#include "comm/process.h"
#include "comm/world.h"

namespace moraine {
namespace {

using namespace std::chrono_literals;

std::vector<std::string> mpirun_command(int num_ranks) {
  return {"mpirun", "--allow-run-as-root", "--oversubscribe", "--quiet",
          // Bound to a core, a rank would have all its threads there.
          "--bind-to", "none",
          // Otherwise one rank's end takes all with it, before the front has seen whose it was.
          "--enable-recovery",
          // This machine and its shared memory only, also inside a batch job.
          "--mca", "plm", "isolated", "--mca", "ras", "^slurm", "--mca", "oob_tcp_if_include", "lo", "--mca",
          "pml", "ob1", "--mca", "btl", "self,vader",
          // The stand-in, and the rest.
          "-n", "1", "/bin/sh", "-c", "trap '' INT TERM; env -0; printf '\\0'; read -r _ || kill -HUP $PPID",
          ":", "-n", std::to_string(num_ranks - 1), std::filesystem::read_symlink("/proc/self/exe"),
          kFollowerCommand};
}

std::array<int, 2> make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw Error("cannot start mpirun: {}", errno_text());
  return ends;
}

pid_t spawn(std::vector<std::string> command, int input, int output) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& argument : command) arguments.push_back(argument.data());
  arguments.push_back(nullptr);

  const pid_t child = fork();
  if (child < 0) throw Error("cannot start mpirun: {}", errno_text());
  if (child > 0) return child;
  // Ctrl-C is for the front alone, and so is the SIGTERM that systemd sends to every process. mpirun would
  // replace a handler, but it leaves the mask alone. SIGHUP still ends it.
  setsid();
  sigset_t for_the_front;
  sigemptyset(&for_the_front);
  for (const int signal : {SIGINT, SIGTERM}) sigaddset(&for_the_front, signal);
  sigprocmask(SIG_BLOCK, &for_the_front, nullptr);
  dup2(input, STDIN_FILENO);
  dup2(output, STDOUT_FILENO);
  closefrom(STDERR_FILENO + 1);
  execvp(arguments[0], arguments.data());
  _exit(1);
}

// Entries end with a zero, and an empty one ends the list. False if the input ends first.
bool adopt_environment(int input) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(fdopen(input, "r"), std::fclose);
  std::string entry;
  for (int c = std::fgetc(file.get()); c != EOF; c = std::fgetc(file.get())) {
    if (c != 0) {
      entry += static_cast<char>(c);
      continue;
    }
    if (entry.empty()) return true;
    if (entry.starts_with("OMPI_") || entry.starts_with("PMIX_")) {
      const size_t equals = entry.find('=');
      setenv(entry.substr(0, equals).c_str(), entry.substr(equals + 1).c_str(), 1);
    }
    entry.clear();
  }
  return false;
}

}  // namespace

LocalRanks::LocalRanks(int num_ranks) {
  // With --enable-recovery, mpirun fails to announce a rank that ends abruptly, and prints a "PMIX ERROR"
  // that means nothing to a user. The watchdog says what has happened.
  setenv("PMIX_OUTPUT_REDIRECT", "syslog", 0);
  const auto [their_input, our_output] = make_pipe();
  const auto [our_input, their_output] = make_pipe();
  mpirun_ = spawn(mpirun_command(num_ranks), their_input, their_output);
  stand_in_input_ = our_output;
  close(their_input);
  close(their_output);
  if (!adopt_environment(our_input)) {
    close(stand_in_input_);
    waitpid(mpirun_, nullptr, 0);
    throw Error("cannot start {} ranks with Open MPI's mpirun; is it installed (Debian: openmpi-bin)?",
                num_ranks);
  }
  // PMIx ends a process this many seconds after its mpirun has gone, and the front has last words to say.
  setenv("PMIX_MCA_pmix_event_caching_window", "60", 1);
}

LocalRanks::~LocalRanks() {
  const Process mpirun(mpirun_);
  close(stand_in_input_);
  for (const int signal : {SIGHUP, SIGKILL}) {
    if (!mpirun.ends_within(3s)) kill(mpirun_, signal);
  }
  waitpid(mpirun_, nullptr, 0);
}

void LocalRanks::expect_ranks_to_leave() const { dprintf(stand_in_input_, "\n"); }

}  // namespace moraine
