#pragma once

#include <string>

#include "platform/layout.h"

namespace moraine {

// Where HCCL expands its collectives: HCCL_OP_EXPANSION_MODE=AIV, or anything else.
enum class HcclExpansionMode { standard, aiv };

// How many graph sizes an Ascend device has streams for. A graph is cut into pieces at every layer, and
// each piece of each size holds streams.
struct StreamBudget {
  // Of the device's 2,048. The rest are for operators that take more than expected.
  static constexpr int kUsableStreams = 1800;

  int reserved = 0;  // by the communication groups
  int pieces = 1;    // of one size, target and draft together
  int streams_per_piece = 1;

  int max_graphs() const { return (kUsableStreams - reserved) / pieces / streams_per_piece; }

  // "(1800 - 40 reserved) streams / 49 pieces a size / 3 streams a piece = 11 sizes"
  std::string arithmetic() const;
};

// `draft_layers` is 0 without a draft model.
StreamBudget stream_budget(int layers, int draft_layers, bool is_moe, const Layout& layout,
                           HcclExpansionMode mode);

}  // namespace moraine
