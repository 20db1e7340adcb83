#pragma once

namespace moraine {

// Adding this leaves a small number rounded to nearest even, in the low bits of the sum.
inline constexpr float kRounder = 0x1.8p23F;

}  // namespace moraine
