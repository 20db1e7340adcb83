#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace moraine {

// Starts `program`, from PATH unless it has a slash, in a session of its own. It has no descriptor but these
// as stdin and stdout, and the caller's stderr. Nothing if that fails, and then errno says why.
//
// SIGINT and SIGTERM never reach it: Ctrl-C is for the caller alone, and so is the signal that systemd sends
// to every process.
std::optional<pid_t> spawn(const char* program, std::vector<std::string> command, int input, int output);

// Of a status from waitpid(), such as "signal 9".
std::string describe_ending(int status);

}  // namespace moraine
