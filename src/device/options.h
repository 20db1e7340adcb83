#pragma once

#include <climits>
#include <cstdint>
#include <optional>
#include <string>

namespace moraine {

// For routed experts that lie on the host, beside a device with memory of its own.
struct HostExpertOptions {
  static constexpr int kAllLayers = INT_MAX;

  std::optional<int> num_layers;      // the first so many. Left out, none if the model fits the device.
  std::optional<int64_t> copy_bytes;  // of the device's memory, for the hottest and for those streamed
  std::optional<int>
      streaming_tokens;  // of a step that streams them; 0 for none. Left out, the clock decides.
};

struct DeviceOptions {
  std::string name = "cpu";
  std::optional<int> threads;            // of the host
  std::string instruction_set = "auto";  // of the host, or "portable", "avx2", ...
  double memory_utilization = 0.9;       // the share of a device's own memory that weights and cache may fill
  bool profile = false;                  // time every op
  HostExpertOptions host_experts;
};

}  // namespace moraine
