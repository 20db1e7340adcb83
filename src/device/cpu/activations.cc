#include "device/cpu/activations.h"

#include <algorithm>

namespace moraine::cpu {
namespace {

// An odd number of lines, so that the rows of a tile fall into different sets of the L1 cache.
int64_t padded(int64_t bytes) { return (ceil_div(bytes, kLineBytes) | 1) * kLineBytes; }

int64_t row_bytes(const Node& producer, const ValueType& type, const WeightStore& weights) {
  switch (type.kind) {
    case ValueType::Kind::floats: return padded(int64_t{type.width} * 4);
    case ValueType::Kind::codes: return padded(CodeRow::bytes(type.width));
    case ValueType::Kind::routes: return sizeof(Choice);
    // One token's worth of rows has room for the starts.
    case ValueType::Kind::groups: return int64_t{4} * (1 + ceil_div(type.width + 1, type.copies));
    case ValueType::Kind::quantized: break;
  }
  int64_t bytes = 0;
  for (const MatrixId id : std::get<op::Quantize>(producer.op).matrices) {
    const PanelLayout& layout = weights.matrix(id).layout();
    bytes = std::max(bytes, layout.is_integer() ? layout.quantized_row_bytes : int64_t{type.width} * 4);
  }
  return padded(bytes + kLineBytes);  // the last vector of codes is stored whole
}

// For each stage, the values that no later one needs.
std::vector<std::vector<int>> last_uses(const Graph& graph, std::span<const Range> stages) {
  std::vector<int> last_stage(graph.values.size());
  for (int stage = 0; stage < std::ssize(stages); ++stage) {
    for (int node = stages[stage].begin; node < stages[stage].end; ++node) {
      for (const Value value : graph.nodes[node].inputs) last_stage[static_cast<int>(value)] = stage;
      for (const Value value : graph.nodes[node].outputs) last_stage[static_cast<int>(value)] = stage;
    }
  }
  for (const Value result : graph.results) {
    last_stage[static_cast<int>(result)] = static_cast<int>(stages.size());
  }
  std::vector<std::vector<int>> values(stages.size() + 1);
  for (int value = 0; value < std::ssize(last_stage); ++value) values[last_stage[value]].push_back(value);
  return values;
}

}  // namespace

ArenaLayout::ArenaLayout(const Graph& graph, std::span<const Range> stages, const WeightStore& weights)
    : slot_of_value_(graph.values.size()), unplaced_(graph.values.size()) {
  const std::vector<std::vector<int>> dying = last_uses(graph, stages);
  std::vector<int> free_slots;
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    for (int node = stages[stage].begin; node < stages[stage].end; ++node) {
      for (const Value value : graph.nodes[node].outputs) {
        const ValueType& type = graph.type(value);
        const int64_t bytes = row_bytes(graph.nodes[node], type, weights);
        unplaced_[static_cast<int>(value)] = {.row_bytes = bytes, .type = type};
        slot_of_value_[static_cast<int>(value)] = take_slot(free_slots, {type.rows, bytes * type.copies});
      }
    }
    for (const int value : dying[stage]) free_slots.push_back(slot_of_value_[value]);
  }
}

int ArenaLayout::take_slot(std::vector<int>& free_slots, const Slot& wanted) {
  std::ranges::sort(free_slots, {}, [&](int slot) { return slots_[slot].bytes_per_token; });
  const auto smallest_fit = std::ranges::find_if(free_slots, [&](int slot) {
    return slots_[slot].rows == wanted.rows && slots_[slot].bytes_per_token >= wanted.bytes_per_token;
  });
  if (smallest_fit == free_slots.end()) {
    slots_.push_back(wanted);
    return static_cast<int>(slots_.size()) - 1;
  }
  const int slot = *smallest_fit;
  free_slots.erase(smallest_fit);
  return slot;
}

int64_t ArenaLayout::bytes(const Slot& slot, const Capacity& capacity) {
  return round_up(slot.bytes_per_token * capacity.num_rows(slot.rows), kLineBytes);
}

int64_t ArenaLayout::bytes(const Capacity& capacity) const {
  int64_t total = 0;
  for (const Slot& slot : slots_) total += bytes(slot, capacity);
  return total;
}

std::vector<Buffer> ArenaLayout::place(std::byte* arena, const Capacity& capacity) const {
  std::vector<std::byte*> starts;
  for (const Slot& slot : slots_) {
    starts.push_back(arena);
    arena += bytes(slot, capacity);
  }
  std::vector<Buffer> buffers = unplaced_;
  for (size_t value = 0; value < buffers.size(); ++value) buffers[value].data = starts[slot_of_value_[value]];
  return buffers;
}

}  // namespace moraine::cpu
