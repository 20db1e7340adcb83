#pragma once

#include <optional>
#include <string>

namespace moraine {

struct DeviceOptions {
  std::string name = "cpu";
  std::optional<int> threads;            // of the host
  std::string instruction_set = "auto";  // of the host, or "portable", "avx2", ...
  double memory_utilization = 0.9;       // the share of a device's own memory that weights and cache may fill
  bool profile = false;                  // time every op
};

}  // namespace moraine
