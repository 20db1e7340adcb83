#include "device/ascend/footprint.h"

#include <algorithm>
#include <set>
#include <utility>

#include "platform/mc2_limits.h"

namespace moraine::ascend {
namespace {

constexpr int kValueBytes = 2;
constexpr int64_t kWorkspaceBytes = 128 << 20;
constexpr int64_t kSmallBytes = 16 << 20;  // the causal mask, vectors, and what the host sends

int number_of(Value value) { return static_cast<int>(value); }

// A token's copies, before and after the experts and as codes. Ranks that are sent twice their share still
// fit.
int64_t expert_bytes(const Graph& graph, const Node& node, const op::Experts& experts,
                     const Capacity& capacity) {
  const int64_t width = graph.type(node.inputs[0]).width;
  const int64_t channels = graph.matrices[experts.matrices[0]].outputs;
  const int64_t copy_bytes = graph.type(node.inputs[1]).copies * kValueBytes * (4 * width + 3 * channels);
  if (!experts.own_experts) return capacity.num_tokens * copy_bytes;
  const int mc2_tokens = is_mc2(capacity.method_within)
                             ? capacity.num_replicas * std::min(capacity.mc2_tokens, capacity.num_tokens)
                             : 0;
  const int64_t gathered = capacity.num_rows(Rows::received);
  return std::max(2 * capacity.num_tokens, mc2_tokens) * copy_bytes + 2 * gathered * width * kValueBytes;
}

// Any other op needs a few tensors as large as its own.
int64_t temporary_bytes(const Graph& graph, const Node& node, const Capacity& capacity) {
  constexpr int kCopies = 3;
  if (const auto* experts = std::get_if<op::Experts>(&node.op)) {
    return expert_bytes(graph, node, *experts, capacity);
  }
  const ValueType& output = graph.type(node.outputs[0]);
  int64_t width = output.width;
  for (const Value input : node.inputs) width = std::max<int64_t>(width, graph.type(input).width);
  if (const auto* latent = std::get_if<op::MultiHeadLatentAttention>(&node.op)) {
    width = 2 * int64_t{latent->write.num_heads} * graph.caches[latent->write.cache].head_dim;
  }
  return kCopies * capacity.num_rows(output.rows) * width * kValueBytes;
}

// Beyond weight_bytes(). Only Linear and Experts multiply in int8: for any other op a matrix has 16 bits.
int64_t widened_bytes(const Graph& graph, const ValueLayout& layout) {
  std::set<MatrixId> multiplied;
  for (const Node& node : graph.nodes) {
    if (const auto* linear = std::get_if<op::Linear>(&node.op)) multiplied.insert(linear->matrix);
  }
  int64_t bytes = 0;
  for (const Node& node : graph.nodes) {
    const bool is_product =
        std::holds_alternative<op::Linear>(node.op) || std::holds_alternative<op::Experts>(node.op);
    for (const MatrixId id : matrices_read(node.op)) {
      const Matrix& matrix = graph.matrices[id];
      const int64_t narrow = int64_t{matrix.outputs} * matrix.inputs * kValueBytes;
      if (graph.borrowed.contains(id) || !matrix.format.has_scales()) {
        bytes += layout.is_wide(node.outputs[0]) ? 2 * narrow - matrix_bytes(matrix) : 0;
      } else if (!is_product && !ValueLayout::is_alias(node.op)) {
        bytes += narrow - (multiplied.contains(id) ? 0 : matrix_bytes(matrix));
      }
    }
  }
  return bytes;
}

// Each group of ranks has HCCL's buffer twice. A draft head, which borrows, and an encoder use the same
// groups.
int64_t hccl_bytes(const Graph& graph, const Capacity& capacity) {
  if (!graph.borrowed.empty() || graph.caches.empty()) return 0;
  const auto is_exchange = [](const Node& node) { return traits_of(node.op).is_exchange; };
  const int for_experts = capacity.method_within == capacity.method_above ? 1 : 2;
  const int num_groups =
      (std::ranges::any_of(graph.nodes, is_exchange) ? 1 : 0) + (dispatches(graph) ? for_experts : 0);
  return 2 * num_groups * (std::max<int64_t>(capacity.mc2_window_mb, kDefaultHcclBuffsizeMb) << 20);
}

}  // namespace

bool dispatches(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    const auto* experts = std::get_if<op::Experts>(&node.op);
    return experts != nullptr && experts->own_experts;
  });
}

bool ValueLayout::is_alias(const Op& op) {
  return std::holds_alternative<op::Cast>(op) || std::holds_alternative<op::Quantize>(op);
}

int ValueLayout::most_rows(const Capacity& capacity, Rows rows) {
  constexpr int kMostTensorRanks = 128;  // as no attention operator takes more heads
  return round_up(capacity.num_rows(rows) + kMostTensorRanks, kMostTensorRanks);
}

ValueLayout::ValueLayout(const Graph& graph, const Capacity& capacity) : is_wide_(graph.values.size()) {
  std::vector<Value> sources(graph.values.size());
  std::vector<int> num_other_readers(graph.values.size());
  std::vector<ArenaLayout::Stage> stages;
  for (const Node& node : graph.nodes) {
    ArenaLayout::Stage stage{.outputs = node.outputs};
    for (const Value input : node.inputs) {
      stage.inputs.push_back(sources[number_of(input)]);
      num_other_readers[number_of(input)] += std::holds_alternative<op::Route>(node.op) ? 0 : 1;
    }
    for (const Value output : node.outputs) {
      sources[number_of(output)] = is_alias(node.op) ? stage.inputs[0] : output;
    }
    if (!is_alias(node.op)) stages.push_back(std::move(stage));
  }
  std::vector<Result> results = graph.results;
  for (Result& result : results) {
    ++num_other_readers[number_of(result.value)];
    result.value = sources[number_of(result.value)];
  }
  for (const Node& node : graph.nodes) {
    const auto* linear = std::get_if<op::Linear>(&node.op);
    is_wide_[number_of(node.outputs[0])] = linear != nullptr &&
                                           !graph.matrices[linear->matrix].format.has_scales() &&
                                           num_other_readers[number_of(node.outputs[0])] == 0;
  }

  std::vector<ArenaLayout::Size> sizes;
  for (size_t value = 0; const ValueType& type : graph.values) {
    const int64_t row_bytes = int64_t{type.width} * (is_wide_[value++] ? 2 : 1) * kValueBytes;
    const int64_t route_bytes = type.copies * int64_t{sizeof(int32_t) + sizeof(float)};
    sizes.push_back({type.rows, type.kind == ValueType::Kind::routes ? route_bytes : row_bytes});
  }
  const ArenaLayout arena(stages, sizes, results);
  std::vector<int64_t> starts;
  starts.reserve(arena.slots.size());
  for (const auto [rows, bytes_each] : arena.slots) {
    starts.push_back(std::exchange(bytes_, bytes_ + padded_bytes(most_rows(capacity, rows) * bytes_each)));
  }
  for (const Value source : sources) offsets_.push_back(starts[arena.slot_of(source)]);
}

int64_t scratch_bytes(const Graph& graph, const Capacity& capacity) {
  int64_t bytes = 0;
  for (const Node& node : graph.nodes) bytes = std::max(bytes, temporary_bytes(graph, node, capacity));
  return bytes + kWorkspaceBytes;
}

int64_t working_bytes(const Graph& graph, const Capacity& capacity) {
  const ValueLayout layout(graph, capacity);
  int64_t bytes = layout.bytes() + scratch_bytes(graph, capacity) + widened_bytes(graph, layout) +
                  hccl_bytes(graph, capacity);
  for (const InputSpec& input : graph.inputs) {
    bytes += int64_t{capacity.num_tokens} * input.width * kValueBytes;
  }
  return bytes + kSmallBytes;
}

}  // namespace moraine::ascend
