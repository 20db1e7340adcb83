#include "platform/stream_budget.h"

#include <fmt/core.h>

#include "platform/remarks.h"

namespace moraine {

StreamBudget stream_budget(int layers, int draft_layers, bool is_moe, const Layout& layout,
                           HcclExpansionMode mode) {
  constexpr int kStreamsReservedPerGroup = 40;
  const int pieces = layers + 1 + (draft_layers > 0 ? draft_layers + 1 : 0);
  const int groups = int{layout.tensor > 1} + int{layout.data > 1};
  if (mode == HcclExpansionMode::standard) {
    return {
        .reserved = kStreamsReservedPerGroup * groups, .pieces = pieces, .streams_per_piece = 1 + 2 * groups};
  }
  // Under data parallelism a MoE layer has collectives of its own, before and after its experts.
  const bool gathers_around_experts = is_moe && layout.data > 1;
  return {.pieces = pieces,
          .streams_per_piece = 1 + groups + int{layout.expert_parallel} + int{gathers_around_experts}};
}

std::string StreamBudget::arithmetic() const {
  const std::string streams = reserved > 0 ? fmt::format("({} - {} reserved)", kUsableStreams, reserved)
                                           : std::to_string(kUsableStreams);
  return fmt::format("{} streams / {} pieces a size / {} a piece = {}", streams, pieces,
                     counted(streams_per_piece, "stream"), counted(max_graphs(), "size"));
}

}  // namespace moraine
