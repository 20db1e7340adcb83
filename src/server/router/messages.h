#pragma once

#include <climits>
#include <cstdint>
#include <string>
#include <vector>

#include "server/options.h"

// What the router and a model's process tell each other, over a MessageSocket that is that process's stdin.
namespace moraine {

// The command that the process is given.
inline constexpr const char* kModelCommand = "routed-model";

// The router's first message, with the socket of its store of responses.
struct ModelSetup {
  std::vector<std::vector<std::string>> flags;
  int64_t memory_bytes = 0;

  // Of the server's options. The rest are about letting requests in, which the router has done.
  RequestLogOptions request_log;
  int max_num_queued_reqs = 0;
  ServerOptions::Duration keep_alive_interval{};
  ServerOptions::Duration stall_timeout{};
};

// Its later ones, each with the socket of one request or without. When they end, the process is to end.
struct RouterMessage {
  int max_threads = INT_MAX;
};

// From the process: once it has loaded or failed to, and then in each beat in which it is not stuck.
struct ModelReport {
  int max_model_len = 0;
  std::string failure;
};

}  // namespace moraine
