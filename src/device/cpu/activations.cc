#include "device/cpu/activations.h"

#include <algorithm>

namespace moraine::cpu {
namespace {

// An odd number of lines, so that the rows of a tile fall into different sets of the L1 cache.
int64_t padded(int64_t bytes) { return (ceil_div(bytes, kLineBytes) | 1) * kLineBytes; }

int64_t row_bytes(const Node& producer, const ValueType& type, const WeightStore& weights) {
  switch (type.kind) {
    case ValueType::Kind::floats: return padded(int64_t{type.width} * dtype_bytes(type.element));
    case ValueType::Kind::codes: return padded(CodeRow::bytes(type.width));
    case ValueType::Kind::selection: return padded(type.width * int64_t{sizeof(int)});
    case ValueType::Kind::routes: return sizeof(Choice);
    // One token's worth of rows has room for the starts.
    case ValueType::Kind::sorted_routes: return int64_t{4} * (1 + ceil_div(type.width + 1, type.copies));
    case ValueType::Kind::quantized: break;
  }
  int64_t bytes = 0;
  for (const MatrixId id : std::get<op::Quantize>(producer.op).readers) {
    const PanelLayout& layout = weights.matrix(id).layout();
    bytes = std::max(bytes, layout.is_integer() ? layout.quantized_row_bytes : int64_t{type.width} * 4);
  }
  return padded(bytes + kLineBytes);  // the last vector of codes is stored whole
}

std::vector<Buffer> unplaced_buffers(const Graph& graph, const WeightStore& weights) {
  std::vector<Buffer> buffers(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const Value value : node.outputs) {
      buffers[static_cast<int>(value)] = {.row_bytes = row_bytes(node, graph.type(value), weights),
                                          .type = graph.type(value)};
    }
  }
  return buffers;
}

ArenaLayout share_slots(const Graph& graph, std::span<const Range> runs, std::span<const Buffer> buffers) {
  std::vector<ArenaLayout::Stage> stages;
  for (const Range run : runs) {
    ArenaLayout::Stage& stage = stages.emplace_back();
    for (const Node& node : std::span(graph.nodes).subspan(run.begin, run.size())) {
      std::ranges::copy(node.inputs, std::back_inserter(stage.inputs));
      std::ranges::copy(node.outputs, std::back_inserter(stage.outputs));
    }
  }
  std::vector<ArenaLayout::Size> sizes;
  sizes.reserve(buffers.size());
  for (const Buffer& buffer : buffers) {
    sizes.push_back({buffer.type.rows, buffer.row_bytes * buffer.type.copies});
  }
  return {stages, sizes, graph.results};
}

int64_t slot_bytes(const ArenaLayout::Size& slot, const Capacity& capacity) {
  return round_up(slot.bytes_each * capacity.num_rows(slot.rows), kLineBytes);
}

}  // namespace

Activations::Activations(const Graph& graph, std::span<const Range> stages, const WeightStore& weights)
    : unplaced_(unplaced_buffers(graph, weights)), layout_(share_slots(graph, stages, unplaced_)) {}

int64_t Activations::bytes(const Capacity& capacity) const {
  int64_t total = 0;
  for (const ArenaLayout::Size& slot : layout_.slots) total += slot_bytes(slot, capacity);
  return total;
}

std::vector<Buffer> Activations::place(std::byte* arena, const Capacity& capacity) const {
  std::vector<std::byte*> starts;
  for (const ArenaLayout::Size& slot : layout_.slots) {
    starts.push_back(arena);
    arena += slot_bytes(slot, capacity);
  }
  std::vector<Buffer> buffers = unplaced_;
  for (size_t value = 0; value < buffers.size(); ++value) {
    buffers[value].data = starts[layout_.slot_of_value[value]];
  }
  return buffers;
}

}  // namespace moraine::cpu
