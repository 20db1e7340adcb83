#pragma once

#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <fstream>
#include <string>
#include <utility>

namespace moraine {

// Another process of this machine. A descriptor stands for it, so a pid that is used again misleads nobody.
class Process {
 public:
  Process() = default;
  explicit Process(pid_t pid) : pid_(pid), descriptor_(static_cast<int>(syscall(SYS_pidfd_open, pid, 0))) {}
  Process(Process&& other) noexcept : pid_(other.pid_), descriptor_(std::exchange(other.descriptor_, -1)) {}
  ~Process() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  // Never, for no process.
  bool ends_within(std::chrono::milliseconds time) const {
    pollfd ending{descriptor_, POLLIN, 0};
    return poll(&ending, 1, static_cast<int>(time.count())) > 0;
  }

  // As by Ctrl-Z, SIGSTOP or a debugger.
  bool is_stopped() const {
    std::ifstream status("/proc/" + std::to_string(pid_) + "/status");
    for (std::string line; std::getline(status, line);) {
      if (line.starts_with("State:")) return line.find("stop") != std::string::npos;
    }
    return false;
  }

  void kill() const { syscall(SYS_pidfd_send_signal, descriptor_, SIGKILL, nullptr, 0); }

 private:
  pid_t pid_ = 0;
  int descriptor_ = -1;
};

}  // namespace moraine
