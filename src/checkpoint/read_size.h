#pragma once

namespace moraine {

// Rows are read in pieces of about this size, which stay in the L2 cache while they are worked on.
inline constexpr int kWeightsPerRead = 64 * 1024;

}  // namespace moraine
