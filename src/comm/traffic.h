#pragma once

#include <cstdint>

namespace moraine {

// Bytes sent to other ranks.
struct Traffic {
  int64_t intra_node = 0;
  int64_t inter_node = 0;

  void operator+=(const Traffic& more) {
    intra_node += more.intra_node;
    inter_node += more.inter_node;
  }
};

}  // namespace moraine
