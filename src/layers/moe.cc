#include "layers/moe.h"

#include <fmt/core.h>

#include "checkpoint/float_forms.h"
#include "layers/experts.h"
#include "layers/linear.h"

namespace moraine {
namespace {

constexpr int kMaxExperts = 4096;

// Of an expert that is stored by itself.
struct ExpertNames {
  std::string_view gate, up, down;
};

constexpr ExpertNames kProjections = {"gate_proj", "up_proj", "down_proj"};
constexpr ExpertNames kNumbered = {"w1", "w3", "w2"};

// All experts in two tensors, each expert's gate rows before its up rows. The matrices get the `names` that
// they have in quantised checkpoints, which never stack them.
ExpertWeights read_stacked(const Scope& scope, std::string_view gate_up, std::string_view down,
                           ExpertNames names, const MoeSpec& spec, int width) {
  const int size = spec.intermediate_size;
  // Qwen3-VL is published with inputs before outputs. Either tensor may be square, but never both.
  const auto is_transposed = [&](std::string_view tensor, MatrixShape shape) {
    return shape.outputs != shape.inputs &&
           scope.weights.has_shape(scope.name(tensor), {spec.num_experts, shape.inputs, shape.outputs});
  };
  const bool are_transposed = is_transposed(gate_up, {2 * size, width}) || is_transposed(down, {width, size});
  const auto entry = [&](std::string_view tensor, int index, MatrixShape shape) {
    if (are_transposed) std::swap(shape.outputs, shape.inputs);
    Matrix stored = scope.weights.stacked_matrix(scope.name(tensor), index, spec.num_experts, shape);
    if (!are_transposed) return stored;
    return stored.format.element == Element::fp8 ? transposed_blocks(stored) : transposed(stored);
  };
  ExpertWeights experts;
  for (int e = 0; e < spec.num_experts; ++e) {
    const auto named = [expert = scope / "experts" / e](std::string_view name, Matrix matrix) {
      matrix.name = expert.name(name);
      return matrix;
    };
    const Matrix both = entry(gate_up, e, {2 * size, width});
    experts.gate_up.push_back({named(names.gate, slice_outputs(both, {0, size})),
                               named(names.up, slice_outputs(both, {size, 2 * size}))});
    experts.down.push_back({named(names.down, entry(down, e, {width, size}))});
  }
  return experts;
}

ExpertWeights read_one_by_one(const Scope& scope, ExpertNames names, const MoeSpec& spec, int width) {
  const int size = spec.intermediate_size;
  ExpertWeights experts;
  for (int e = 0; e < spec.num_experts; ++e) {
    const Scope expert = scope / "experts" / e;
    experts.gate_up.push_back({scope.weights.matrix(expert.name(names.gate), {size, width}),
                               scope.weights.matrix(expert.name(names.up), {size, width})});
    experts.down.push_back({scope.weights.matrix(expert.name(names.down), {width, size})});
  }
  return experts;
}

// The names depend on who wrote the checkpoint as much as on its family.
ExpertWeights read_experts(const Scope& scope, const MoeSpec& spec, int width) {
  if (scope.contains("experts.gate_up_proj") || scope.contains("experts.down_proj")) {
    return read_stacked(scope, "experts.gate_up_proj", "experts.down_proj", kProjections, spec, width);
  }
  if (scope.contains("input_linear.weight") || scope.contains("output_linear.weight")) {
    return read_stacked(scope, "input_linear.weight", "output_linear.weight", kNumbered, spec, width);
  }
  if (scope.contains("experts.0.w1.weight") || scope.contains("experts.0.w2.weight")) {
    return read_one_by_one(scope, kNumbered, spec, width);
  }
  return read_one_by_one(scope, kProjections, spec, width);
}

}  // namespace

MoeSpec::MoeSpec(const Config& config, std::string_view intermediate_key)
    : intermediate_size(config.size(intermediate_key)),
      route{.top_k = config.size("num_experts_per_tok"), .renormalize = true} {
  std::string_view count_key = config.has("num_experts") ? "num_experts" : "num_local_experts";
  if (config.has("n_routed_experts")) count_key = "n_routed_experts";
  num_experts = config.size(count_key);
  if (num_experts > kMaxExperts) {
    config.reject(count_key, fmt::format("is {}; the limit is {}", num_experts, kMaxExperts));
  }
  if (route.top_k > num_experts) {
    config.reject("num_experts_per_tok",
                  fmt::format("is {}, but there are only {} experts", route.top_k, num_experts));
  }
}

void MoeSpec::limit_to_groups(const Config& config, int default_groups, int default_top_groups) {
  if (config.is_null("n_group")) return;
  route.num_groups = config.size("n_group", default_groups);
  route.top_groups = config.size("topk_group", default_top_groups);
  if (num_experts % route.num_groups != 0) {
    config.reject("n_group",
                  fmt::format("is {}, which does not divide the {} experts", route.num_groups, num_experts));
  }
  const int fewest = ceil_div(route.top_k, num_experts / route.num_groups);
  if (route.top_groups < fewest || route.top_groups > route.num_groups) {
    config.reject("topk_group", fmt::format("is {}, but must be {} to {} for a token to have {} experts",
                                            route.top_groups, fewest, route.num_groups, route.top_k));
  }
}

Value moe(const Scope& scope, Value x, const MoeSpec& spec) {
  const Value scores = linear(scope, x, MatrixRole::router, {{spec.router, spec.num_experts}});
  op::Route route = spec.route;
  if (route.scoring == op::Route::Scoring::sigmoid) {
    route.bias =
        scope.weights.vector((scope / spec.router).name("e_score_correction_bias"), spec.num_experts);
  }
  const Value routes = scope.graph.apply(std::move(route), scores);
  return routed_experts(scope, x, routes, read_experts(scope, spec, scope.graph.width(x)));
}

}  // namespace moraine
