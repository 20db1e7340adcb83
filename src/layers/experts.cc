#include "layers/experts.h"

#include <fmt/core.h>

#include <algorithm>

#include "checkpoint/int16_weights.h"
#include "layers/linear.h"

namespace moraine {
namespace {

using Pieces = std::vector<std::vector<Matrix>>;  // by expert

void apply_recipe(const Scope& scope, Pieces& experts, MatrixRole role) {
  for (std::vector<Matrix>& pieces : experts) {
    pieces = scope.recipe(std::move(pieces), role);
    const std::vector<Matrix>& first = experts.front();
    if (std::ranges::equal(pieces, first, {}, &Matrix::outputs, &Matrix::outputs)) continue;
    scope.weights.report(fmt::format(
        "{} and {} differ in whether their gate and up projections share a scheme; export the model again",
        pieces[0].name, first[0].name));
    pieces = first;
  }
}

// A row is rounded once for all experts. Its multipliers come from many, as an unused one has only noise.
void share_input_multipliers(Pieces& experts, size_t piece) {
  constexpr size_t kNumSampled = 16;
  std::vector<Matrix*> readers;
  for (std::vector<Matrix>& pieces : experts) {
    if (awaits_int16(pieces[piece].format)) readers.push_back(&pieces[piece]);
  }
  if (readers.empty()) return;
  std::vector<Matrix> sampled;
  for (size_t i = 0; i < readers.size(); i += ceil_div(readers.size(), kNumSampled)) {
    if (readers[i]->format == readers[0]->format) sampled.push_back(*readers[i]);
  }
  const Vector shared = column_sizes(concatenate(std::move(sampled)));
  for (Matrix* reader : readers) reader->input_multipliers = shared;
}

// A row travels to a rank once, so it can go as int8 only if all experts want the same integers.
std::optional<InputQuantization> common_rounding(const Pieces& experts) {
  const InputQuantization& input = experts[0][0].format.input;
  for (const std::vector<Matrix>& pieces : experts) {
    if (std::ranges::any_of(pieces, [&](const Matrix& piece) { return piece.format.input != input; })) {
      return std::nullopt;
    }
  }
  const bool has_one_scale =
      input.kind == InputQuantization::Kind::per_token || input.kind == InputQuantization::Kind::fixed;
  return has_one_scale && !input.order ? std::optional(input) : std::nullopt;
}

// Each rank has some experts whole, and tokens travel to them.
op::Experts keep_own_experts(const Shard& shard, ExpertWeights& experts) {
  const Range own = shard.own_experts(static_cast<int>(experts.down.size()));
  const Matrix& down = experts.down[0][0];
  op::Experts op{.own_experts = own,
                 .rounding = common_rounding(experts.gate_up),
                 .split = row_split(Shard(), {{0, down.inputs}}, down.outputs)};
  for (Pieces* all : {&experts.gate_up, &experts.down}) {
    *all = Pieces(all->begin() + own.begin, all->begin() + own.end);
  }
  return op;
}

// Each rank of a replica has a slice of every expert.
op::Experts keep_own_channels(const Shard& shard, ExpertWeights& experts) {
  const Matrix& down = experts.down[0][0];
  const Split channels = shard.split(down.inputs, "channels in an expert");
  for (std::vector<Matrix>& pieces : experts.gate_up) {
    pieces = keep_outputs(std::move(pieces), {shard.own(channels), shard.own(channels) + down.inputs});
  }
  return {.split = row_split(shard, channels, down.outputs)};
}

}  // namespace

Value routed_experts(const Scope& scope, Value x, Value routes, ExpertWeights experts,
                     const op::GatedActivation& activation) {
  apply_recipe(scope, experts.gate_up, MatrixRole::expert_input);
  for (size_t piece = 0; piece < experts.gate_up[0].size(); ++piece) {
    share_input_multipliers(experts.gate_up, piece);
  }
  apply_recipe(scope, experts.down, MatrixRole::expert_output);
  op::Experts op = scope.shard.layout.num_expert_ranks() > 1 ? keep_own_experts(scope.shard, experts)
                                                             : keep_own_channels(scope.shard, experts);
  op.activation = activation;
  op.layer = scope.layer.value_or(0);
  op.num_matrices_each = static_cast<int>(experts.gate_up[0].size()) + 1;
  for (Pieces* all : {&experts.gate_up, &experts.down}) {
    for (size_t piece = 0; piece < all->front().size(); ++piece) {
      for (std::vector<Matrix>& pieces : *all) {
        op.matrices.push_back(scope.graph.add_matrix(std::move(pieces[piece])));
      }
    }
  }
  return scope.graph.apply(std::move(op), x, routes);
}

}  // namespace moraine
