#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "support/paths.h"

namespace moraine::testing {

struct Outcome {
  int status = 0;  // minus the signal, if one ended it
  std::string out;
  std::string err;
};

// The moraine binary, running. It is killed if it is still there at the end.
class Program {
 public:
  // `output` replaces the file that stdout is kept in.
  explicit Program(std::vector<std::string> arguments, std::string_view input = {}, int output = -1,
                   const std::vector<std::string>& launcher = {});
  ~Program();
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  // Waits for a line on stderr that has `text`, and gives the rest of that line.
  std::string await_log(std::string_view text) const;

  pid_t pid() const { return pid_; }
  void signal(int number) const;
  Outcome wait();

 private:
  TempDir files_;
  pid_t pid_ = 0;
};

inline int port_of(const Program& server) { return std::stoi(server.await_log("http://127.0.0.1:")); }

inline std::string tiny_model() { return fixture("models/qwen3"); }

inline std::vector<std::string> on_tiny_model(const std::string& command,
                                              std::vector<std::string> flags = {}) {
  flags.insert(flags.begin(), {command, tiny_model(), "--threads", "1"});
  return flags;
}

// One message that has `part`, and no result.
void expect_failure(const Outcome& outcome, int status, const std::string& part);

inline Outcome run_program(std::vector<std::string> arguments, std::string_view input = {}) {
  return Program(std::move(arguments), input).wait();
}

}  // namespace moraine::testing
