#include <algorithm>

#include "device/ascend/stages/stage.h"

// Between the tensor ranks of a replica.
namespace moraine::ascend {
namespace {

Stage sum_over_tensor_ranks(const Node& node, Workbench& at) {
  return [&at, x = at[node.inputs[0]], y = at[node.outputs[0]]] {
    at.links.tensor_ranks.all_reduce(at.queue, *x, *y);
  };
}

}  // namespace

std::vector<int> widths_of(std::span<const Range> shares) {
  std::vector<int> widths(shares.size());
  std::ranges::transform(shares, widths.begin(), &Range::size);
  return widths;
}

// All ranks send as much as the widest.
void gather_columns(Workbench& at, const View& own, std::span<const int> widths, const View& all) {
  View sent = own;
  if (const int widest = std::ranges::max(widths); own.width() < widest) {
    sent = at.queue.temporary(own.type, {own.rows(), widest});
    copy(at.queue, own, sent.columns({0, own.width()}));
  }
  const View shares =
      at.links.tensor_ranks.all_gather(at.queue, sent).unflatten(0, {std::ssize(widths), own.rows()});
  Range columns;
  for (int rank = 0; rank < std::ssize(widths); ++rank) {
    columns = Range{0, widths[rank]} + columns.end;
    copy(at.queue, shares.select(0, rank).columns({0, widths[rank]}), all.columns(columns));
  }
}

Stage make_stage(const op::GatherColumns& op, const Node& node, Workbench& at) {
  return
      [&at, &op, x = at[node.inputs[0]], y = at[node.outputs[0]]] { gather_columns(at, *x, op.widths, *y); };
}

// All ranks but one have zeros for a token.
Stage make_stage(const op::GatherEmbeddings& /*op*/, const Node& node, Workbench& at) {
  return sum_over_tensor_ranks(node, at);
}

Stage make_stage(const op::AllReduce& /*op*/, const Node& node, Workbench& at) {
  return sum_over_tensor_ranks(node, at);
}

}  // namespace moraine::ascend
