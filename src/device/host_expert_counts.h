#pragma once

#include <cstdint>

namespace moraine {

// Where the routes to experts that lie on the host were computed, since start-up.
struct HostExpertCounts {
  int64_t num_on_host = 0;
  int64_t num_hot = 0;       // on the device, which held a copy
  int64_t num_streamed = 0;  // on the device, which got a copy for that step
  int64_t num_moves = 0;     // times that an expert took another's place among the hot ones

  void operator+=(const HostExpertCounts& other) {
    num_on_host += other.num_on_host;
    num_hot += other.num_hot;
    num_streamed += other.num_streamed;
    num_moves += other.num_moves;
  }
};

}  // namespace moraine
