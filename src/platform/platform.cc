#include "platform/platform.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "base/error.h"

namespace moraine {
namespace {

constexpr std::array<std::string_view, 6> kPlatformNames = {"cpu", "cuda", "a2", "a3", "a5", "310p"};

constexpr int kA2NodeSize = 8;
constexpr int kA3NodeSize = 16;  // the unit in which its hierarchical operator takes ranks

}  // namespace

Platform parse_platform(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (size_t i = 0; i < kPlatformNames.size(); ++i) {
    if (std::ranges::equal(name, kPlatformNames[i], {}, lower)) return static_cast<Platform>(i);
  }
  throw Error("--platform {} is unknown; choose from {}", name, fmt::join(kPlatformNames, ", "));
}

std::string_view name_of(Platform platform) { return kPlatformNames[static_cast<int>(platform)]; }

std::optional<int64_t> device_memory_bytes(Platform platform) {
  // A card of 64 GB reports 60.96 GiB.
  if (platform == Platform::a2 || platform == Platform::a3) return int64_t{62'400} << 20;
  if (platform == Platform::ascend_310p) return int64_t{43} << 30;  // a chip of the Atlas 300I Duo with 96 GB
  return std::nullopt;
}

std::optional<int> node_size(Platform platform) {
  if (platform == Platform::a2) return kA2NodeSize;
  if (platform == Platform::a3) return kA3NodeSize;
  return std::nullopt;
}

}  // namespace moraine
