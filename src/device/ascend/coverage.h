#pragma once

#include <array>
#include <optional>
#include <string>

#include "graph/graph.h"
#include "platform/platform.h"

// What CANN's operators cover, by their documents. It needs no toolkit, so that any build can plan for an
// NPU.
namespace moraine::ascend {

template <typename Held>
concept HasStage =
    OneOf<Held, op::Input, op::Embed, op::AddGridEmbedding, op::MergeInput, op::Scale, op::Add, op::AddNorm,
          op::Concat, op::PickColumns, op::SelectOutputs, op::MergeRows, op::SiluMul, op::Gelu, op::Linear,
          op::RopeAngles, op::RopeCache, op::Attention, op::MultiHeadLatentAttention, op::EncoderAttention,
          op::Route, op::Experts, op::GatherColumns, op::GatherEmbeddings, op::AllReduce>;

// Those that the rotation takes.
inline constexpr std::array kHeadSizes = {64, 128};

// The dynamic int8 products of 310P take multiples of 16. A linear layer of another size is widened to fp16.
inline bool is_ragged_on_310p(const Matrix& matrix) {
  return matrix.format.input.kind == InputQuantization::Kind::per_token &&
         (matrix.inputs % 16 != 0 || matrix.outputs % 16 != 0);
}

std::optional<std::string> find_missing_kernel(const Graph& graph, Platform soc);

}  // namespace moraine::ascend
