#include <numeric>

#include "device/cuda/coverage.h"
#include "device/cuda/stage.h"

namespace moraine::cuda {
namespace {

// Fills in what is particular to an op.
struct RowBinder {
  using Kind = RowOp::Kind;

  const Task& task;
  const StageContext& context;
  RowOp& row;

  // These become operands, and never tasks.
  void operator()(const op::Quantize& /*op*/) const {}
  void operator()(const op::RoundRows& /*op*/) const {}

  void operator()(const op::Concat& /*op*/) const { row.kind = Kind::scale; }  // of each part, by 1
  void operator()(const op::Add& /*op*/) const { row.kind = Kind::add; }
  void operator()(const op::SigmoidMul& /*op*/) const { row.kind = Kind::sigmoid_mul; }
  void operator()(const op::SelectOutputs& /*op*/) const { row.kind = Kind::select; }
  void operator()(const op::MergeRows& /*op*/) const { row.kind = Kind::select; }
  void operator()(const op::TokenId& /*op*/) const { row.kind = Kind::token_id; }

  void operator()(const op::LoraId& op) const {
    row.kind = Kind::integer_input;
    row.input = op.input;
  }

  void operator()(const op::Input& op) const {
    row.kind = Kind::input;
    row.input = op.input;
  }

  void operator()(const op::Cast& op) const {
    row.kind = Kind::cast;
    row.y_type = type_of(op.element);
  }

  void operator()(const op::Embed& op) const {
    row.kind = Kind::embed;
    row.table = context.weights.matrices(*task.node).views;
    row.number = op.first_token;
  }

  void operator()(const op::EmbedPosition& op) const {
    row.kind = Kind::embed_position;
    row.table = context.weights.matrices(*task.node).views;
    row.number = op.padding.value_or(-1);
  }

  void operator()(const op::EmbedInput& op) const {
    row.kind = Kind::embed_input;
    row.table = context.weights.matrices(*task.node).views;
    row.input = op.input;
  }

  void operator()(const op::PoolSequence& op) const {
    row.kind = Kind::pool_sequence;
    row.pooling = op.mode;
  }

  void operator()(const op::AddGridEmbedding& op) const {
    row.kind = Kind::add_grid_embedding;
    row.table = context.weights.matrices(*task.node).views;
    row.number = op.side;
    row.input = op.positions;
  }

  void operator()(const op::MergeInput& op) const {
    row.kind = Kind::merge_input;
    row.input = op.input;
    row.number = op.first_column;
    row.flag = op.adds;
  }

  void operator()(const op::Scale& op) const {
    row.kind = Kind::scale;
    row.factor = op.factor;
  }

  void operator()(const op::AddNorm& op) const {
    row.kind = Kind::add_norm;
    row.norm = context.weights.keep(std::optional(op.norm));
    if (task.inputs.size() == 2) row.sum = context.at(task.outputs[1]);
  }

  void operator()(const op::ScaleColumns& op) const {
    row.kind = Kind::scale_columns;
    row.other = context.weights.keep(op.factors.read());
    row.flag = op.factors.size > 1;
  }

  void operator()(const op::GroupNorm& op) const {
    row.kind = Kind::group_norm;
    row.norm = context.weights.keep(std::optional(op.norm));
    row.number = op.group_size;
    row.flag = op.norm.gain.size > op.group_size;
  }

  void operator()(const op::Rotate& op) const {
    row.kind = Kind::rotate;
    row.rotation = {op.head_dim, op.first_column, op.interleaved, op.backwards};
  }

  void operator()(const op::MixStreams& op) const {
    row.kind = Kind::mix_streams;
    row.number = op.count;
  }

  void operator()(const op::PickColumns& op) const {
    std::vector<int> columns;
    for (const Range range : op.columns) {
      columns.resize(columns.size() + range.size());
      std::iota(columns.end() - range.size(), columns.end(), range.begin);
    }
    row.kind = Kind::pick;
    row.columns = context.weights.keep(columns);
  }

  void operator()(const op::SiluMul& /*op*/) const {
    row.kind = Kind::silu_mul;
    if (context.type(task.outputs[0]).rows == Rows::received) row.routes = context.received_routes;
  }

  void operator()(const op::GatedActivation& op) const {
    (*this)(op::SiluMul());
    const bool is_swish = op.function == op::GatedActivation::Function::swish;
    row.kind = Kind::gated_activation;
    row.activation = {.function = is_swish ? Activation::Function::swish : Activation::Function::gelu_tanh,
                      .slope = op.slope,
                      .limit = op.limit,
                      .up_offset = op.up_offset};
  }

  void operator()(const op::Squash& op) const {
    row.kind = Kind::squash;
    row.activation = {Activation::Function::sigmoid, op.slope, op.height};
    if (op.function == op::Squash::Function::tanh) row.activation.function = Activation::Function::tanh;
    if (op.function == op::Squash::Function::relu) row.activation.function = Activation::Function::relu;
  }

  void operator()(const op::Gelu& op) const {
    row.kind = Kind::gelu;
    row.flag = op.by_tanh;
  }

  void operator()(const op::RopeAngles& op) const {
    row.kind = Kind::rope_angles;
    row.other = context.weights.keep(op.frequencies);
    row.columns = context.weights.keep(op.axes);
    row.input = op.positions;
    row.factor = op.amplitude;
  }

  void operator()(const op::Combine& /*op*/) const {
    row.kind = Kind::combine;
    row.routes = context.at<Route>(task.inputs[1]);
    row.number = context.type(task.inputs[1]).copies;
  }
};

Stage launching(std::vector<RowOp> rows, const ValueType& type, const Queue& queue) {
  return [rows = std::move(rows), type, &queue](const Extent& extent) {
    for (const RowOp& row : rows) launch(queue, row, extent.num_rows(type));
  };
}

RowOp bare_operand(const Task& task, const StageContext& context) {
  RowOp row = row_op_of(task, context);
  const ValueType& source = context.type(task.inputs[0]);
  row.x_width = source.width / task.operand->num_heads;
  row.rows_per_x = row.copies / (source.copies * task.operand->num_heads);
  if (source.kind == ValueType::Kind::codes) {
    row.kind = RowOp::Kind::recode;
    row.codes = context.operand(task.inputs[0]);
  }
  return row;
}

std::vector<RowOp> copies_of_parts(RowOp row, const Task& task, const StageContext& context) {
  std::vector<RowOp> parts;
  for (const Value part : task.inputs) {
    row.x = context.at(part);
    row.width = row.x_width = context.width(part);
    parts.push_back(row);
    row.y += row.width;
  }
  return parts;
}

}  // namespace

RowOp row_op_of(const Task& task, const StageContext& context) {
  const Value output = task.outputs[0];
  RowOp row{.step = context.step,
            .num_live = context.num_live(output),
            .copies = context.type(output).copies,
            .y = context.at(output),
            .width = context.width(output),
            .y_stride = context.width(output)};
  if (!task.inputs.empty()) {
    row.x = context.at(task.inputs[0]);
    row.x_width = context.width(task.inputs[0]);
    row.x_type = type_of(context.type(task.inputs[0]).element);
  }
  if (task.inputs.size() > 1 && context.type(task.inputs[1]).kind == ValueType::Kind::floats) {
    row.other = context.at(task.inputs[1]);
    row.other_width = context.width(task.inputs[1]);
  }
  if (!task.operand) return row;
  row.operand = context.operand(task.outputs.back());
  std::vector<Rounding> roundings = task.operand->roundings;
  for (size_t i = 0; i < task.operand->orders.size(); ++i) {
    if (const InputOrder& order = task.operand->orders[i]) {
      roundings[i].order = context.weights.keep(*order.columns);
    }
  }
  row.rounding = context.weights.keep(roundings);
  row.rounds_by_expert = task.operand->routes.has_value();
  if (task.operand->routes) row.routes = context.at<Route>(*task.operand->routes);
  if (task.operand->multipliers != nullptr) {
    row.multipliers = context.weights.keep(task.operand->multipliers->read());
  }
  return row;
}

template <typename... Ops>
constexpr bool is_listed_rightly(const std::variant<Ops...>* /*ops*/) {
  return ((coverage::HasKernel<Ops> == (HasOwnStage<Ops> || std::invocable<RowBinder, Ops>)) && ...);
}
static_assert(is_listed_rightly(static_cast<const Op*>(nullptr)),
              "coverage.h must list the ops with kernels");

Stage make_row_stage(const Task& task, const StageContext& context) {
  const ValueType& type = context.type(task.outputs[0]);
  if (task.node == nullptr) return launching({bare_operand(task, context)}, type, context.queue);
  RowOp row = row_op_of(task, context);
  std::visit(
      [&]<typename Held>(const Held& op) {
        if constexpr (std::invocable<RowBinder, Held>) RowBinder{task, context, row}(op);
      },
      task.node->op);
  const bool has_parts = std::holds_alternative<op::Concat>(task.node->op);
  return launching(has_parts ? copies_of_parts(row, task, context) : std::vector{row}, type, context.queue);
}

}  // namespace moraine::cuda
