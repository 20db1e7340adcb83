#include "comm/local_ranks.h"

#include <fcntl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <iostream>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "comm/process.h"
#include "comm/spawn.h"
#include "comm/world.h"

namespace moraine {
namespace {

using namespace std::chrono_literals;

// This machine and its shared memory only, also inside a batch job. Open MPI 4 and 5 refuse each other's
// components on a command line. In the environment 4 reads the OMPI_ names, and 5 prefers the PRTE_ ones.
void keep_to_this_machine() {
  for (const auto& [name, value] : {std::pair{"OMPI_MCA_plm", "isolated"},
                                    {"PRTE_MCA_plm", "ssh"},
                                    {"OMPI_MCA_ras", "^slurm"},
                                    {"PRTE_MCA_ras", "^slurm"},
                                    {"OMPI_MCA_pml", "ob1"},
                                    {"OMPI_MCA_btl", "self,vader"}}) {
    setenv(name, value, 1);
  }
}

std::vector<std::string> mpirun_command(int num_ranks) {
  const std::string program = std::filesystem::read_symlink("/proc/self/exe");
  return {"mpirun", "--allow-run-as-root", "--oversubscribe",
          // Bound to a core, a rank would have all its threads there.
          "--bind-to", "none",
          // Otherwise one rank's end takes all with it, before rank 0 has seen whose it was.
          "--enable-recovery",
          // The stand-in, and the rest.
          "-n", "1", program, kStandInCommand, ":", "-n", std::to_string(num_ranks - 1), program,
          kWorkerCommand};
}

std::array<int, 2> make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw Error("cannot start mpirun: {}", errno_text());
  return ends;
}

// Entries end with a zero, and an empty one ends the list. Only MPI's are sent, as the others may hold keys.
void hand_over_environment() {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with("OMPI_") || text.starts_with("PMIX_") || text.starts_with("PRTE_")) {
      std::cout << text << '\0';
    }
  }
  std::cout << '\0' << '\n' << std::flush;  // Open MPI 5 passes on only whole lines
}

// If the input ends before the list does, it is mpirun that has written, and this gives its words.
std::optional<std::string> adopt_environment(int input) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(fdopen(input, "r"), std::fclose);
  std::string entry;
  for (int c = std::fgetc(file.get()); c != EOF; c = std::fgetc(file.get())) {
    if (c != 0) {
      entry += static_cast<char>(c);
      continue;
    }
    if (entry.empty()) return std::nullopt;
    const size_t equals = entry.find('=');
    setenv(entry.substr(0, equals).c_str(), entry.substr(equals + 1).c_str(), 1);
    entry.clear();
  }
  return entry;
}

}  // namespace

LocalRanks::LocalRanks(int num_ranks) {
  // With --enable-recovery, mpirun fails to announce a rank that ends abruptly, and prints a "PMIX ERROR"
  // that means nothing to a user. The watchdog says what has happened.
  setenv("PMIX_OUTPUT_REDIRECT", "syslog", 0);
  keep_to_this_machine();
  const auto [their_input, our_output] = make_pipe();
  const auto [our_input, their_output] = make_pipe();
  const std::optional<pid_t> mpirun = spawn("mpirun", mpirun_command(num_ranks), their_input, their_output);
  if (!mpirun) {
    throw Error("cannot start mpirun: {}; install Open MPI (Debian: openmpi-bin), or put it on PATH",
                errno_text());
  }
  mpirun_ = *mpirun;
  stand_in_input_ = our_output;
  close(their_input);
  close(their_output);
  if (const std::optional<std::string> words = adopt_environment(our_input)) {
    close(stand_in_input_);
    int status = 0;
    waitpid(mpirun_, &status, 0);
    std::fputs(words->c_str(), stderr);  // where the rest of what it says goes
    throw Error(
        "cannot start {} ranks: mpirun ended with {}, and what it said is above. It must be Open MPI's, 4.1 "
        "or 5",
        num_ranks, describe_ending(status));
  }
  // PMIx ends a process this many seconds after its mpirun has gone, and rank 0 has last words to say.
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

void stand_in_for_rank_zero() {
  const pid_t mpirun = getppid();
  hand_over_environment();
  if (std::getchar() == EOF) kill(mpirun, SIGHUP);
}

}  // namespace moraine
