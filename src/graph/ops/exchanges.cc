#include "graph/ops/exchanges.h"

#include <algorithm>
#include <numeric>

#include "graph/builder.h"
#include "graph/ops/operands.h"

namespace moraine::op {

ValueTypes GatherColumns::infer(const Operands& in) const {
  ValueType type = in.floats(0);
  type.width = std::accumulate(widths.begin(), widths.end(), 0);
  return {type};
}

ValueTypes GatherEmbeddings::infer(const Operands& in) const { return {in.floats(0)}; }

ValueTypes AllReduce::infer(const Operands& in) const { return {in.of_kind(0, ValueType::Kind::floats)}; }

ValueTypes SendToExperts::infer(const Operands& in) const {
  const int top_k = in.of_kind(1, ValueType::Kind::routes).copies;
  return {{.kind = in.any(0).kind, .width = in.any(0).width, .rows = Rows::received},
          {.kind = ValueType::Kind::routes,
           .width = own_experts.size(),
           .copies = std::min(top_k, own_experts.size()),
           .rows = Rows::received}};
}

ValueTypes CollectFromExperts::infer(const Operands& in) const { return {{.width = in.floats(0).width}}; }

void RowSplit::shard(Graph& graph, std::span<const MatrixId> matrices, std::optional<DType> wanted) {
  // With its own inputs a rank rounds them by a scale of its own, which fp32, the exact mode, must not show.
  const auto can_be_cut = [&](MatrixId id) {
    const MatrixFormat& format = graph.matrices[id].format;
    return std::ranges::all_of(inputs, [&](Range own) { return can_slice_inputs(format, own.begin); }) &&
           (wanted != DType::f32 || format.input.kind != InputQuantization::Kind::per_token);
  };
  if (inputs.size() > 1 && std::ranges::all_of(matrices, can_be_cut)) all_reduce = wanted;
  for (const MatrixId id : matrices) {
    Matrix& matrix = graph.matrices[id];
    matrix = all_reduce ? slice_inputs(std::move(matrix), inputs[rank])
                        : select_outputs(std::move(matrix), {outputs[rank]});
  }
}

Value RowSplit::own_inputs(GraphBuilder& graph, Value own_columns) const {
  return all_reduce ? own_columns : gather_columns(graph, own_columns, inputs);
}

Value RowSplit::whole_outputs(GraphBuilder& graph, Value own_product) const {
  if (!all_reduce) return gather_columns(graph, own_product, outputs);
  return stays_partial ? own_product : sum_over_ranks(graph, own_product, *all_reduce);
}

Value sum_over_ranks(GraphBuilder& graph, Value partial, DType element) {
  return graph.cast(graph.apply(AllReduce{}, graph.cast(partial, element)), DType::f32);
}

Value gather_columns(GraphBuilder& graph, Value own, std::span<const Range> columns, bool to_leader_only) {
  if (columns.size() == 1) return own;
  GatherColumns op{.to_leader_only = to_leader_only};
  for (const Range range : columns) op.widths.push_back(range.size());
  return graph.apply(std::move(op), own);
}

}  // namespace moraine::op
