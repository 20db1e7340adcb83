#pragma once

#include <array>
#include <string_view>

namespace moraine {

// The ways of taking tokens to their experts' ranks and back. All give the same bits.
enum class DispatchMethod { allgather, all2allv, mc2, mc2_hierarchical };

// As flags, metrics and plans spell them, in the order above.
inline constexpr std::array<std::string_view, 4> kDispatchMethodNames = {"allgather", "all2allv", "mc2",
                                                                         "mc2-hierarchical"};

inline std::string_view name_of(DispatchMethod method) {
  return kDispatchMethodNames[static_cast<int>(method)];
}

}  // namespace moraine
