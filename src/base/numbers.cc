#include "base/numbers.h"

#include <fmt/core.h>

#include <array>

namespace moraine {

std::string format_bytes(int64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  const int decimals = unit == 0 || value >= 100 ? 0 : (value >= 10 ? 1 : 2);
  return fmt::format("{:.{}f} {}", value, decimals, kUnits[unit]);
}

}  // namespace moraine
