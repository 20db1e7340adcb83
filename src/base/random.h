#pragma once

#include <cstdint>

namespace moraine {

// SplitMix64's step: 64 well-stirred bits for any key, with no state to share between threads.
constexpr uint64_t mix(uint64_t key) {
  key += 0x9e3779b97f4a7c15;
  key = (key ^ (key >> 30)) * 0xbf58476d1ce4e5b9;
  key = (key ^ (key >> 27)) * 0x94d049bb133111eb;
  return key ^ (key >> 31);
}

}  // namespace moraine
