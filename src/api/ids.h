#pragma once

#include <fmt/core.h>

#include <random>
#include <string>
#include <string_view>

namespace moraine {

// `prefix` and 32 random hexadecimal digits.
inline std::string random_id(std::string_view prefix) {
  thread_local std::random_device random;
  return fmt::format("{}{:08x}{:08x}{:08x}{:08x}", prefix, random(), random(), random(), random());
}

}  // namespace moraine
