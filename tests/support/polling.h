#pragma once

#include <chrono>
#include <functional>
#include <sstream>
#include <string>
#include <thread>

#include "base/error.h"
#include "support/http_client.h"

// Watching a server from outside.
namespace moraine::testing {

inline void wait_until(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) throw Error("waited in vain");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

// The value of the series that starts with `name` and has `label`.
inline double read_metric(int port, const std::string& name, std::string_view label = {}) {
  std::istringstream lines(HttpClient(port).request("/metrics").body);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(name + "{") && line.find(label) != std::string::npos) {
      return std::stod(line.substr(line.rfind(' ')));
    }
  }
  throw Error("there is no series {}", name);
}

}  // namespace moraine::testing
