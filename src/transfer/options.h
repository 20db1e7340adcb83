#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace moraine::transfer {

// --kv-transfer-config
struct Options {
  bool produces = false;
  bool consumes = false;

  // Where a producer listens, and tells consumers to come. Port 0 is any that is free.
  std::string host = "127.0.0.1";
  int port = 0;

  std::vector<std::string> allowed_producers;  // beside this machine: names, addresses and networks
  bool recomputes = true;                      // a prompt that could not be fetched

  std::chrono::milliseconds longest_silence{5'000};
  std::chrono::milliseconds rest_after_silence{30'000};
  std::chrono::milliseconds longest_transfer{600'000};
  std::chrono::milliseconds offer_lifetime{480'000};

  bool is_on() const { return produces || consumes; }
};

}  // namespace moraine::transfer
