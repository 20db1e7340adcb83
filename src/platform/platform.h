#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace moraine {

// Whose rules choose the dispatcher, the capacity and the graph sizes. It is apart from the device that
// computes, so an Ascend deployment can be planned, and rehearsed on CPU ranks.
enum class Platform { cpu, cuda, a2, a3, a5, ascend_310p };

// In any case. Throws an Error for a name that is none of them.
Platform parse_platform(std::string_view name);

// As --platform spells it.
std::string_view name_of(Platform platform);

inline bool is_ascend(Platform platform) { return platform != Platform::cpu && platform != Platform::cuda; }

// Of one device of the usual kind, where the platform has one: of an A3, a die.
std::optional<int64_t> device_memory_bytes(Platform platform);

// The devices in one node, where the platform fixes that.
std::optional<int> node_size(Platform platform);

}  // namespace moraine
