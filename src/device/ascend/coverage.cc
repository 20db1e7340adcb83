#include "device/ascend/coverage.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "device/ascend/footprint.h"

namespace moraine::ascend {
namespace {

// What an op asks for that no operator does, as in "has no kernel for ...".
using Gap = std::optional<std::string>;

constexpr int kLongestAxis = 65'535;
constexpr int kMultipleOn310p = 32;

class Inspector {
 public:
  Inspector(const Graph& graph, const Node& node, Platform soc)
      : graph_(graph), node_(node), is_310p_(soc == Platform::ascend_310p) {}

  Gap operator()(const auto& /*op*/) const { return std::nullopt; }

  Gap operator()(const op::RopeAngles& /*op*/) const {
    const auto reads_rows = [&](const Node& other) {
      const bool has_tables = std::holds_alternative<op::RopeCache>(other.op) ||
                              std::holds_alternative<op::EncoderAttention>(other.op) ||
                              std::holds_alternative<op::MultiHeadLatentAttention>(other.op);
      return !has_tables && std::ranges::count(other.inputs, node_.outputs[0]) > 0;
    };
    const bool is_result = std::ranges::count(graph_.results, node_.outputs[0], &Result::value) > 0;
    return when(is_result || std::ranges::any_of(graph_.nodes, reads_rows), "any reader but attention");
  }

  Gap operator()(const op::RopeCache& op) const {
    const CacheSpec& spec = graph_.caches[op.cache];
    if (std::ranges::count(kHeadSizes, spec.head_dim) == 0) {
      return fmt::format("heads of {} (aclnnApplyRotaryPosEmb takes 64 or 128)", spec.head_dim);
    }
    if (width(1) < spec.head_dim) return "heads that are rotated in part";
    return rotation_gap(width(0) / spec.head_dim - spec.num_heads, spec.head_dim);
  }

  Gap operator()(const op::Attention& op) const {
    const CacheSpec& spec = graph_.caches[op.cache];
    if (op.sinks) return "sinks";
    if (spec.window) return "a sliding window";
    return when(spec.int8.has_value(),
                "an int8 cache (--kv-cache-dtype with the type of --dtype does without one)");
  }

  Gap operator()(const op::MultiHeadLatentAttention& op) const {
    const CacheSpec& spec = graph_.caches[op.write.cache];
    const int num_heads = op.write.num_heads;
    if (is_310p_) return "310P";
    if (spec.latent_rank == 512 && width(2) == 64 && std::has_single_bit<unsigned>(num_heads) &&
        num_heads <= 128) {
      return std::nullopt;
    }
    return fmt::format(
        "{} heads a rank on latents of {} + {} (aclnnFusedInferAttentionScoreV4 takes a power of two up to "
        "128, on 512 + 64)",
        num_heads, *spec.latent_rank, width(2));
  }

  Gap operator()(const op::EncoderAttention& op) const {
    if (op.head_dim > 0) return "heads that are not rotated";
    if (width(1) > kHeadSizes.back()) {
      return fmt::format("heads of {} (aclnnApplyRotaryPosEmb takes up to 128)", width(1));
    }
    return rotation_gap(2 * width(0) / 3 / width(1), *std::ranges::lower_bound(kHeadSizes, width(1)));
  }

  Gap operator()(const op::AddNorm& /*op*/) const {
    return when(is_310p_ && width(0) < 16, "rows of under 16 values on 310P");
  }

  Gap operator()(const op::SiluMul& /*op*/) const { return width_gap(width(0) / 2, "aclnnSwiGlu"); }

  Gap operator()(const op::Linear& op) const { return matrix_gap(graph_.matrices[op.matrix]); }

  Gap operator()(const op::Route& op) const {
    constexpr int kMostExperts = 2048;
    if (op.experts_by_token) return "experts that go by the token";
    if (op.expert_scales) return "a scale for each expert";
    if (op.scoring == op::Route::Scoring::sqrt_softplus) return "scores by softplus";
    const bool is_sigmoid = op.scoring == op::Route::Scoring::sigmoid;
    if (is_sigmoid && !op.renormalize) return "sigmoids that are not renormalised";
    if (!is_sigmoid && op.bias) return "a bias beside a softmax";
    if (is_310p_) return when(is_sigmoid || op.top_groups < op.num_groups, "sigmoids or groups on 310P");
    return when(round_up(width(0) / op.num_groups, 32) * op.num_groups > kMostExperts,
                "so many experts or groups (aclnnMoeGatingTopK)");
  }

  Gap operator()(const op::Experts& op) const {
    constexpr int kMostGroups = 1024;
    if (op.activation != op::GatedActivation()) return "any activation but SiLU";
    if (op.num_matrices_each > 2) return "gate and up projections of different schemes or input scales";
    const size_t count = op.matrices.size() / 2;
    if (count > kMostGroups) {
      return fmt::format("{} experts a rank (aclnnGroupedMatmulV4 takes {})", count, kMostGroups);
    }
    if (const Gap gap = stack_gap(std::span(op.matrices).first(count))) return gap;
    if (const Gap gap = stack_gap(op.down_projections())) return gap;
    if (const Gap gap = width_gap(graph_.matrices[op.matrices[0]].outputs / 2, "aclnnSwiGlu")) return gap;
    return width_gap(graph_.matrices[op.matrices.back()].outputs, "aclnnMoeFinalizeRoutingV2");
  }

 private:
  static Gap when(bool is_so, const char* what) { return is_so ? Gap(what) : std::nullopt; }

  int width(int input) const { return graph_.type(node_.inputs[input]).width; }

  Gap width_gap(int size, const char* name) const {
    if (!is_310p_ || size % kMultipleOn310p == 0) return std::nullopt;
    return fmt::format("a width of {} on 310P ({} takes multiples of {})", size, name, kMultipleOn310p);
  }

  // A token's query and key heads must fit a core's buffer together. This is the document's formula for bf16.
  Gap rotation_gap(int num_heads, int dim) const {
    const int buffer_bytes = (is_310p_ ? 256 : 192) * 1024;
    const int value_bytes = is_310p_ ? 2 : 4;
    if ((5 * num_heads * value_bytes + 16) * dim <= buffer_bytes) return std::nullopt;
    return fmt::format("{} query and key heads a rank (aclnnApplyRotaryPosEmb; raise -tp)", num_heads);
  }

  Gap matrix_gap(const Matrix& matrix, bool is_expert = false) const {
    using enum InputQuantization::Kind;
    const MatrixFormat& format = matrix.format;
    const bool is_w8a8 = format.element == Element::int8 && format.num_groups(matrix.inputs) == 1 &&
                         (format.input.kind == per_token || format.input.kind == fixed);
    if (format.input.order || format.input.kind == per_group || (format.has_scales() && !is_w8a8)) {
      return fmt::format("{}, which is {} (an NPU takes 16-bit weights and W8A8)", matrix.name,
                         matrix.scheme);
    }
    if (is_w8a8 && matrix.inputs > kLongestAxis) {
      return fmt::format("the {} inputs of {}", matrix.inputs, matrix.name);
    }
    if (is_310p_ && is_ragged_on_310p(matrix) && (is_expert || matrix.input_multipliers)) {
      return fmt::format("{} on 310P, as it is {} x {} and W8A8 takes multiples of 16", matrix.name,
                         matrix.outputs, matrix.inputs);
    }
    return std::nullopt;
  }

  Gap stack_gap(std::span<const MatrixId> ids) const {
    const MatrixFormat& first = graph_.matrices[ids[0]].format;
    for (const MatrixId id : ids) {
      const Matrix& matrix = graph_.matrices[id];
      if (const Gap gap = matrix_gap(matrix, /*is_expert=*/true)) return gap;
      if (matrix.format.input.kind != first.input.kind || matrix.format.input.rotate != first.input.rotate) {
        return fmt::format("experts of several schemes in a layer, as {} is {}", matrix.name, matrix.scheme);
      }
    }
    return when(is_310p_ && first.input.kind == InputQuantization::Kind::fixed, "static W8A8 on 310P");
  }

  const Graph& graph_;
  const Node& node_;
  bool is_310p_;
};

}  // namespace

// An op without any kernel says more of a family than one whose settings have none.
std::optional<std::string> find_missing_kernel(const Graph& graph, Platform soc) {
  for (const Node& node : graph.nodes) {
    const bool has_stage = std::visit([]<typename Held>(const Held&) { return HasStage<Held>; }, node.op);
    if (!has_stage && !ValueLayout::is_alias(node.op)) {
      return fmt::format("the op {} has no Ascend kernel", traits_of(node.op).name);
    }
  }
  for (const Node& node : graph.nodes) {
    if (const Gap gap = std::visit(Inspector(graph, node, soc), node.op)) {
      return fmt::format("the op {} has no Ascend kernel for {}", traits_of(node.op).name, *gap);
    }
  }
  return std::nullopt;
}

}  // namespace moraine::ascend
