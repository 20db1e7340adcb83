#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "device/ascend/products.h"
#include "device/ascend/stages/stage.h"

// The ops that take each row by itself.
namespace moraine::ascend {
namespace {

// For the usual op, of one input and one output.
template <typename Body>
Stage unary(const Node& node, Workbench& at, const Body& body) {
  return [&queue = at.queue, x = at[node.inputs[0]], y = at[node.outputs[0]], body] { body(queue, *x, *y); };
}

View table_of(MatrixId id, Workbench& at) { return at.weights.floats({&id, 1}, at.type).values.select(0, 0); }

void look_up(Queue& queue, const View& table, const View& indices, const View& y) {
  queue.launch(MORAINE_ACLNN(Embedding), table, indices.reshape({indices.rows()}), y);
}

struct GridCorner {
  int cell = 0;
  float weight = 1;
};

// One of the four cells around a patch.
GridCorner grid_corner(const op::AddGridEmbedding& op, const RunningStep& running, int patch, int corner) {
  const Binding& positions = running.inputs[op.positions];
  const int* own = positions.row<int>(patch);
  const int* last = positions.row<int>(running.step->sequences[running.step->sequence_of(patch)].end - 1);
  GridCorner near;
  for (const int axis : {1, 2}) {
    const double place = 1.0 * own[axis] * (op.side - 1) / std::max(last[axis], 1);
    const bool is_after = (corner & axis) != 0;
    const double past = place - std::floor(place);
    near.cell = near.cell * op.side + std::min(static_cast<int>(place) + (is_after ? 1 : 0), op.side - 1);
    near.weight *= static_cast<float>(is_after ? past : 1 - past);
  }
  return near;
}

Stage rows_from_outputs_on(int count, const Node& node, Workbench& at) {
  const StepRows sources =
      at.feeds.indices(Rows::outputs, count, [&running = at.running](int output, std::span<int> rows) {
        std::iota(rows.begin(), rows.end(), running.step->output_rows[output]);
      });
  return unary(node, at, [=](Queue& queue, const View& x, const View& y) {
    take_rows(queue, x, *sources, y.reshape({y.rows() * count, x.width()}));
  });
}

}  // namespace

Stage make_stage(const op::Input& op, const Node& node, Workbench& at) {
  return [&at, given = at.feeds.input(op.input), y = at[node.outputs[0]]] { copy(at.queue, *given, *y); };
}

// A token of another rank looks any row up, which is then multiplied by zero.
Stage make_stage(const op::Embed& op, const Node& node, Workbench& at) {
  const View table = table_of(op.table, at);
  const Range own = Range{0, table.rows()} + op.first_token;
  const auto token_at = [&running = at.running](int row) { return running.step->tokens[row]; };
  const StepRows indices = at.feeds.indices(Rows::tokens, 1, [=](int row, std::span<int> index) {
    if (own.contains(token_at(row))) index[0] = token_at(row) - own.begin;
  });
  const StepRows is_own = at.feeds.floats(
      1, [=](int row, std::span<float> factor) { factor[0] = own.contains(token_at(row)) ? 1 : 0; });
  return [=, &at, y = at[node.outputs[0]]] {
    look_up(at.queue, table, *indices, *y);
    multiply(at.queue, *y, *is_own, *y);
  };
}

Stage make_stage(const op::AddGridEmbedding& op, const Node& node, Workbench& at) {
  std::array<std::pair<StepRows, StepRows>, 4> corners;
  for (int corner = 0; corner < std::ssize(corners); ++corner) {
    const auto near = [&op, &running = at.running, corner](int patch) {
      return grid_corner(op, running, patch, corner);
    };
    corners[corner] = {
        at.feeds.indices(Rows::tokens, 1,
                         [=](int patch, std::span<int> cell) { cell[0] = near(patch).cell; }),
        at.feeds.floats(1, [=](int patch, std::span<float> weight) { weight[0] = near(patch).weight; })};
  }
  return unary(node, at,
               [corners, table = table_of(op.table, at)](Queue& queue, const View& x, const View& y) {
                 const View term = queue.temporary_like(y);
                 queue.zero(y);
                 for (const auto& [cells, weights] : corners) {
                   look_up(queue, table, *cells, term);
                   multiply(queue, term, *weights, term);
                   add(queue, y, term, y);
                 }
                 add(queue, y, x, y);
               });
}

Stage make_stage(const op::MergeInput& op, const Node& node, Workbench& at) {
  const StepRows given = at.feeds.input(op.input);
  std::optional<StepRows> stays;
  if (!op.adds) {
    stays = at.feeds.floats(1, [&binding = at.running.inputs[op.input]](int row, std::span<float> factor) {
      factor[0] = binding.row<float>(row) == nullptr ? 1 : 0;
    });
  }
  return unary(node, at, [=](Queue& queue, const View& x, const View& y) {
    if (stays) multiply(queue, x, **stays, y);
    add(queue, stays ? y : x, (*given).columns(Range{0, y.width()} + op.first_column), y);
  });
}

Stage make_stage(const op::Scale& op, const Node& node, Workbench& at) {
  return unary(node, at, [op](Queue& queue, const View& x, const View& y) { scale(queue, x, op.factor, y); });
}

Stage make_stage(const op::Add& /*op*/, const Node& node, Workbench& at) {
  return unary(node, at, [addend = at[node.inputs[1]]](Queue& queue, const View& x, const View& y) {
    add(queue, x, *addend, y);
  });
}

Stage make_stage(const op::AddNorm& op, const Node& node, Workbench& at) {
  const NormWeights weights = at.weights.norm(op.norm);
  if (node.inputs.size() == 1) {
    return unary(node, at, [=](Queue& queue, const View& x, const View& y) { norm(queue, x, weights, y); });
  }
  return unary(
      node, at,
      [weights, update = at[node.inputs[1]], sum = at[node.outputs[1]]](
          Queue& queue, const View& x, const View& y) { add_and_norm(queue, x, *update, weights, y, *sum); });
}

Stage make_stage(const op::Concat& /*op*/, const Node& node, Workbench& at) {
  return [&at, &node] {
    Range columns;
    for (const Value part : node.inputs) {
      columns = Range{0, at.graph.type(part).width} + columns.end;
      copy(at.queue, *at[part], (*at[node.outputs[0]]).columns(columns));
    }
  };
}

Stage make_stage(const op::PickColumns& op, const Node& node, Workbench& at) {
  return unary(node, at, [&op](Queue& queue, const View& x, const View& y) {
    Range columns;
    for (const Range picked : op.columns) {
      columns = Range{0, picked.size()} + columns.end;
      if (picked.size() > 0) copy(queue, x.columns(picked), y.columns(columns));
    }
  });
}

Stage make_stage(const op::SelectOutputs& /*op*/, const Node& node, Workbench& at) {
  return rows_from_outputs_on(1, node, at);
}

Stage make_stage(const op::MergeRows& op, const Node& node, Workbench& at) {
  return rows_from_outputs_on(op.count, node, at);
}

Stage make_stage(const op::SiluMul& /*op*/, const Node& node, Workbench& at) {
  return unary(node, at, [](Queue& queue, const View& x, const View& y) {
    queue.launch(MORAINE_ACLNN(SwiGlu), x, -1, y);
  });
}

Stage make_stage(const op::Gelu& op, const Node& node, Workbench& at) {
  return unary(node, at, [op](Queue& queue, const View& x, const View& y) {
    queue.launch(MORAINE_ACLNN(GeluV2), x, op.by_tanh ? 1 : 0, y);
  });
}

Stage make_stage(const op::Linear& op, const Node& node, Workbench& at) {
  const bool is_wide = (*at[node.outputs[0]]).type == ACL_FLOAT;
  const MatrixStack& matrix =
      is_wide ? at.weights.floats({&op.matrix, 1}, ACL_FLOAT) : at.weights.for_linear(op.matrix);
  return unary(node, at,
               [&matrix](Queue& queue, const View& x, const View& y) { linear(queue, x, matrix, y); });
}

}  // namespace moraine::ascend
