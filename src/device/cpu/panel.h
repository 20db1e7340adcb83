#pragma once

namespace moraine::cpu {

inline constexpr int kPanelWidth = 16;
inline constexpr int kLineBytes = 64;

}  // namespace moraine::cpu
