#pragma once

#include <array>
#include <string_view>

namespace moraine {

// In the order in which sentence-transformers puts several side by side.
enum class PoolingMode { cls, max, mean, mean_sqrt_length, weighted_mean, last_token };
inline constexpr auto kPoolingModeNames = std::to_array<std::string_view>(
    {"cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"});

}  // namespace moraine
