#pragma once

#include <fmt/core.h>

#include <optional>
#include <string>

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
          op::PickColumns, op::SiluMul, op::Gelu, op::RopeAngles, op::Combine>;

// A grid has 65,535 blocks along the outputs, of 16 each.
inline constexpr int kMostOutputs = 65'535 * 16;

// Of an op that has a kernel. Null if that does all that the op asks for.
inline const char* missing_setting(const Op& op) {
  if (const auto* attention = std::get_if<op::Attention>(&op); attention != nullptr && attention->sinks) {
    return "sinks";
  }
  if (const auto* encoder = std::get_if<op::EncoderAttention>(&op);
      encoder != nullptr && encoder->head_dim > 0) {
    return "heads that are not rotated";
  }
  if (const auto* route = std::get_if<op::Route>(&op)) {
    if (route->experts_by_token) return "experts that go by the token";
    if (route->scoring == op::Route::Scoring::sqrt_softplus) return "scores by softplus";
    if (route->expert_scales) return "a scale for each expert";
  }
  if (const auto* delta = std::get_if<op::GatedDelta>(&op)) {
    if (delta->decays_per_head() > 1 || delta->least_log_decay) return "a decay for each channel";
    if (delta->has_sigmoid_gates) return "sigmoid gates";
  }
  return nullptr;
}

inline std::optional<std::string> find_missing_kernel(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (!std::visit([]<typename Held>(const Held&) { return HasKernel<Held>; }, node.op)) {
      return fmt::format("the op {} has no CUDA kernel", traits_of(node.op).name);
    }
    if (const char* setting = missing_setting(node.op)) {
      return fmt::format("the op {} has no CUDA kernel for {}", traits_of(node.op).name, setting);
    }
  }
  for (const Matrix& matrix : graph.matrices) {
    const MatrixFormat& format = matrix.format;
    if (format.element == Element::fp4 || format.element == Element::int16 ||
        format.element == Element::blocks || format.input.kind == InputQuantization::Kind::per_block ||
        format.input.order) {
      return fmt::format("{} is {}, which has no CUDA kernel", matrix.name, matrix.scheme);
    }
    if (matrix.outputs > kMostOutputs) {
      return fmt::format("{} has {} outputs, and the CUDA kernels take {}", matrix.name, matrix.outputs,
                         kMostOutputs);
    }
  }
  return std::nullopt;
}

}  // namespace moraine::cuda::coverage
