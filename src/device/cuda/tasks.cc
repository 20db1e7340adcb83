#include "device/cuda/tasks.h"

#include <algorithm>
#include <map>

#include "checkpoint/blocks/coded_rows.h"
#include "device/cuda/coded_layout.h"
#include "device/cuda/weights.h"
#include "moe/wire_format.h"

namespace moraine::cuda {
namespace {

using Method = Product::Method;

Method method_for(const Matrix& matrix, bool exact) {
  const MatrixFormat& format = matrix.format;
  const bool is_one_group = format.num_groups(matrix.inputs) == 1;
  if (format.element == Element::int8 && format.input.kind != InputQuantization::Kind::none && is_one_group) {
    return Method::int8;
  }
  if (exact || format.element == Element::f32) return Method::plain;
  if (CodedLayout::of(matrix)) return Method::coded;
  if (!format.has_scales()) return format.element == Element::bf16 ? Method::bf16 : Method::f16;
  return is_one_group || format.group_size % 8 == 0 ? Method::dequantized : Method::plain;
}

// Where it is not int8, an operand holds int8 inputs as floats, which is exact.
Type operand_type_of(Method method) {
  if (method == Method::plain) return Type::f32;
  if (method == Method::int8) return Type::int8;
  return method == Method::f16 ? Type::f16 : Type::bf16;
}

Rounding rounding_of(const InputQuantization& input) {
  if (input.kind == InputQuantization::Kind::none) return {};
  const bool is_fixed = input.kind == InputQuantization::Kind::fixed;
  return {is_fixed ? Rounding::Kind::fixed : Rounding::Kind::per_token, input.scale, input.offset,
          input.rotate};
}

Rounding rounding_of(const Matrix& matrix) {
  if (matrix.format.input.kind != InputQuantization::Kind::per_block) return rounding_of(matrix.format.input);
  const int block_size = coding_of(matrix.format, matrix.inputs)->block_size;
  return {.kind = Rounding::Kind::per_block,
          .block_size = std::min(block_size, InputQuantization::kMaxBlockSize),
          .least_block_share = InputQuantization::kLeastBlockShare};
}

template <typename... Ops>
bool is_one_of(const Op& op) {
  return (std::holds_alternative<Ops>(op) || ...);
}

// Whether one block makes a whole row of the first output, and last of all. Any other op costs a launch more.
bool can_make_operand(const Op& op) {
  return is_one_of<op::Input, op::Embed, op::Scale, op::Add, op::AddNorm, op::SiluMul, op::SigmoidMul,
                   op::Gelu, op::PickColumns, op::SelectOutputs, op::MergeRows, op::GatherColumns,
                   op::GatedActivation, op::Squash, op::ScaleColumns, op::GroupNorm, op::Rotate,
                   op::MixStreams>(op);
}

ValueLayout plain_layout(const ValueType& type) {
  if (type.kind == ValueType::Kind::routes) return {type, sizeof(Route)};
  if (type.kind == ValueType::Kind::selection) return {type, type.width * int64_t{sizeof(int)}};
  // The count of tiles, and for each copy its index and at most one tile.
  if (type.kind == ValueType::Kind::sorted_routes) return {type, 2 * sizeof(int) + sizeof(ExpertTile)};
  return {type, int64_t{type.width} * dtype_bytes(type.element)};
}

ValueLayout operand_layout(const ValueType& type, Type element) {
  return {type, int64_t{round_up(type.width, kInputStep)} * bits_of(element) / 8 + Operand::kScaleBytes,
          element};
}

class TaskMaker {
 public:
  TaskMaker(const Graph& graph, bool exact) : graph_(graph), exact_(exact) {
    for (const ValueType& type : graph.values) {
      const bool is_codes = type.kind == ValueType::Kind::codes;
      result_.values.push_back(is_codes ? operand_layout(type, Type::int8) : plain_layout(type));
    }
  }

  Tasks run() && {
    for (const Node& node : graph_.nodes) {
      if (std::holds_alternative<op::Quantize>(node.op)) {
        quantizers_[node.outputs[0]] = &node;
      } else if (const auto* round = std::get_if<op::RoundRows>(&node.op)) {
        const int width = graph_.type(node.inputs[0]).width;
        make_operand({node.inputs[0], Type::int8, width, 1, {rounding_of(round->rounding)}}, node.outputs[0]);
      } else {
        add_task(node);
      }
    }
    return std::move(result_);
  }

 private:
  Value add_value(const ValueLayout& layout) {
    result_.values.push_back(layout);
    return Value{static_cast<int>(result_.values.size()) - 1};
  }

  void add_task(const Node& node) {
    Task task{&node, node.inputs, node.outputs};
    if (const std::span matrices = matrices_multiplied(node.op); !matrices.empty()) {
      task.method = method_for(graph_.matrices[matrices[0]], exact_);
      for (const MatrixId id : matrices) {
        if (method_for(graph_.matrices[id], exact_) != task.method) task.method = Method::plain;
      }
      task.inputs[0] = operand_for(recipe_for(node, matrices, task.method));
      if (leaves_bfloats(node, task.method)) {
        ValueType type = graph_.type(node.outputs[0]);
        type.element = DType::bf16;
        result_.values[static_cast<int>(node.outputs[0])] = plain_layout(type);
      }
    }
    for (const ValueType& type : scratch_of(node)) task.outputs.push_back(add_value(plain_layout(type)));
    producers_[node.outputs[0]] = result_.list.size();
    result_.list.push_back(std::move(task));
  }

  // Each token has several rows of experts' gates and ups, so those stay in bf16 if their inputs were. What
  // is to be added up, by ranks too, is not rounded.
  bool leaves_bfloats(const Node& node, Method method) const {
    const auto* experts = std::get_if<op::GroupedLinear>(&node.op);
    if (experts == nullptr || operand_type_of(method) != Type::bf16 ||
        graph_.matrices[experts->matrices[0]].format.input.kind != InputQuantization::Kind::none) {
      return false;
    }
    return std::ranges::count(graph_.results, node.outputs[0], &Result::value) == 0 &&
           std::ranges::all_of(graph_.nodes, [&](const Node& reader) {
             return std::ranges::count(reader.inputs, node.outputs[0]) == 0 ||
                    is_one_of<op::SiluMul, op::GatedActivation>(reader.op);
           });
  }

  OperandRecipe recipe_for(const Node& node, std::span<const MatrixId> matrices, Method method) const {
    const Matrix& first = graph_.matrices[matrices[0]];
    OperandRecipe recipe{node.inputs[0], operand_type_of(method), first.inputs, 1, {Rounding()}};
    if (std::holds_alternative<op::HeadLinear>(node.op)) recipe.num_heads = static_cast<int>(matrices.size());
    const auto quantizer = quantizers_.find(node.inputs[0]);
    if (quantizer == quantizers_.end()) return recipe;

    const Node& quantize = *quantizer->second;
    recipe.source = quantize.inputs[0];
    if (quantize.inputs.size() == 2) recipe.routes = quantize.inputs[1];
    if (first.input_multipliers) recipe.multipliers = &*first.input_multipliers;
    recipe.roundings.clear();
    for (const MatrixId id : std::get<op::Quantize>(quantize.op).readers) {
      recipe.roundings.push_back(rounding_of(graph_.matrices[id]));
      recipe.orders.push_back(graph_.matrices[id].format.input.order);
    }
    return recipe;
  }

  Value operand_for(const OperandRecipe& recipe) {
    ValueType type = graph_.type(recipe.source);
    if (type.kind == ValueType::Kind::codes && recipe.type == Type::int8 && !recipe.routes) {
      return recipe.source;
    }
    for (const auto& [earlier, value] : operands_[recipe.source]) {
      if (earlier == recipe) return value;
    }
    type.kind = ValueType::Kind::quantized;
    type.width = recipe.width;
    type.copies = recipe.routes ? graph_.type(*recipe.routes).copies : type.copies * recipe.num_heads;
    const Value operand = add_value(operand_layout(type, recipe.type));
    operands_[recipe.source].emplace_back(recipe, operand);
    make_operand(recipe, operand);
    return operand;
  }

  void make_operand(const OperandRecipe& recipe, Value operand) {
    const auto producer = producers_.find(recipe.source);
    if (producer != producers_.end() && !recipe.routes && recipe.num_heads == 1) {
      Task& task = result_.list[producer->second];
      if (can_make_operand(task.node->op) && !task.operand) {
        task.operand = recipe;
        task.outputs.push_back(operand);
        return;
      }
    }
    Task& task = result_.list.emplace_back(Task{nullptr, {recipe.source}, {operand}, recipe});
    if (recipe.routes) task.inputs.push_back(*recipe.routes);
  }

  // The stages say what these are for.
  std::vector<ValueType> scratch_of(const Node& node) const {
    ValueType type = graph_.type(node.outputs[0]);
    if (std::holds_alternative<op::EncoderAttention>(node.op)) return {type, type, type};
    if (const auto* sparse = std::get_if<op::SparseAttention>(&node.op);
        sparse != nullptr && sparse->caches.size() > 1) {
      type.width /= sparse->value_columns.size();
      return {type};
    }
    if (const auto* gather = std::get_if<op::GatherColumns>(&node.op)) {
      type.width = std::ranges::max(gather->widths) * static_cast<int>(gather->widths.size());
      return {type};
    }
    if (std::holds_alternative<op::SendToExperts>(node.op)) {
      const WireFormat format{graph_.type(node.inputs[1]).copies,
                              static_cast<int>(result_.layout(node.inputs[0]).row_bytes)};
      const ValueType messages{.width = static_cast<int>(format.token_bytes() / 4), .rows = Rows::received};
      return {messages, messages};
    }
    if (!std::holds_alternative<op::CollectFromExperts>(node.op)) return {};
    type.rows = Rows::received;
    return {type, type};
  }

  const Graph& graph_;
  bool exact_;
  Tasks result_;
  std::map<Value, const Node*> quantizers_;
  std::map<Value, size_t> producers_;
  std::map<Value, std::vector<std::pair<OperandRecipe, Value>>> operands_;  // by source
};

}  // namespace

Tasks make_tasks(const Graph& graph, bool exact) { return TaskMaker(graph, exact).run(); }

}  // namespace moraine::cuda
