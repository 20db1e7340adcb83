#pragma once

#include <fmt/core.h>

#include <optional>
#include <string>

#include "checkpoint/int16_weights.h"
#include "device/step_view.h"
#include "graph/graph.h"

// What the kernels cover. It needs no toolkit, so that any build can plan for a GPU.
namespace moraine::cuda::coverage {

template <typename Held>
concept HasKernel =
    OneOf<Held, op::Linear, op::HeadLinear, op::Route, op::SortRoutes, op::GroupedLinear, op::RopeCache,
          op::Attention, op::LatentCache, op::LatentAttention, op::EncoderAttention, op::GatedDelta,
          op::GatherColumns, op::GatherEmbeddings, op::AllReduce, op::SendToExperts, op::CollectFromExperts,
          op::Quantize, op::RoundRows, op::Concat, op::Add, op::SigmoidMul, op::SelectOutputs, op::MergeRows,
          op::Input, op::Cast, op::Embed, op::AddGridEmbedding, op::MergeInput, op::Scale, op::AddNorm,
          op::PickColumns, op::SiluMul, op::Gelu, op::RopeAngles, op::Combine, op::TokenId, op::ScaleColumns,
          op::GroupNorm, op::GatedActivation, op::Squash, op::MixStreams, op::MatchStreams, op::StreamWeights,
          op::Rotate, op::CacheRows, op::RecentRows, op::PoolRows, op::SelectKeys, op::SparseAttention,
          op::NgramEmbed, op::EmbedPosition, op::EmbedInput, op::PoolSequence, op::LoraId, op::Lora,
          op::Experts>;

// A grid has 65,535 blocks along the outputs, of 16 each.
inline constexpr int kMostOutputs = 65'535 * 16;

// These are held in shared memory, of which a block may have as little as 99 KiB.
inline constexpr int kMostSelectedKeys = 4096;
inline constexpr int kMostLoraRank = 8192;

// Of an op that has a kernel: what it asks for beyond that.
inline std::optional<std::string> missing_setting(const Graph& graph, const Op& op) {
  if (const auto* select = std::get_if<op::SelectKeys>(&op);
      select != nullptr && select->top_k > kMostSelectedKeys) {
    return fmt::format("{} keys; the limit is {}", select->top_k, kMostSelectedKeys);
  }
  for (const MatrixId id : matrices_multiplied(op)) {
    const Matrix& matrix = graph.matrices[id];
    if (std::holds_alternative<op::HeadLinear>(op) && matrix.format.input != InputQuantization()) {
      return fmt::format("the integer inputs of {}", matrix.name);
    }
    if (matrix.outputs <= kMostOutputs) continue;
    return fmt::format("the {} outputs of {}; the limit is {}", matrix.outputs, matrix.name, kMostOutputs);
  }
  const auto* lora = std::get_if<op::Lora>(&op);
  if (lora == nullptr) return std::nullopt;
  for (const std::vector<LoraTerm>& of_expert : lora->terms) {
    for (const LoraTerm& term : of_expert) {
      if (term.b.inputs <= kMostLoraRank) continue;
      return fmt::format("the rank {} of {}; the limit is {}", term.b.inputs, term.b.name, kMostLoraRank);
    }
  }
  return std::nullopt;
}

inline std::optional<std::string> find_missing_kernel(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    // The stage of Experts is only for those that the device itself leaves to the host.
    if (is_compound(node.op) ||
        !std::visit([]<typename Held>(const Held&) { return HasKernel<Held>; }, node.op)) {
      return fmt::format("the op {} has no CUDA kernel", traits_of(node.op).name);
    }
    if (const std::optional<std::string> setting = missing_setting(graph, node.op)) {
      return fmt::format("the op {} has no CUDA kernel for {}", traits_of(node.op).name, *setting);
    }
  }
  for (const Matrix& matrix : graph.matrices) {
    if (matrix.format.element != Element::int16 && !awaits_int16(matrix.format)) continue;
    return fmt::format("{} is {}, which has no CUDA kernel", matrix.name, matrix.scheme);
  }
  if (const size_t count = retentions_of(graph).size(); count > StepView::kMaxCacheGroups) {
    return fmt::format("the model has {} kinds of cache, and no CUDA kernel takes more than {}", count,
                       StepView::kMaxCacheGroups);
  }
  return std::nullopt;
}

}  // namespace moraine::cuda::coverage
