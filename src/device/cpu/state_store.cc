#include "device/cpu/state_store.h"

namespace moraine::cpu {

StateStore::StateStore(const Graph& graph, const Capacity& capacity) : specs_(graph.states) {
  if (specs_.empty()) return;
  group_ = capacity.find_group(kRecurrent);
  num_slots_ = capacity.cache_groups[group_].num_blocks;
  for (const StateSpec& spec : graph.states) {
    const int64_t floats = spec.num_heads * head_floats(spec);
    layer_offsets_.push_back(slot_floats_);
    slot_floats_ += floats;
    spare_floats_ = std::max(spare_floats_, floats);
  }
  pages_.emplace(num_slots_ * (slot_floats_ + spare_floats_) * sizeof(float), "the recurrent states");
}

void StateStore::visit_block(int slot, const BlockVisitor& visit) const {
  const auto visit_floats = [&](float* first, int count) {
    visit(std::as_writable_bytes(std::span(first, count)));
  };
  for (StateId id = 0; id < std::ssize(specs_); ++id) {
    const StateSpec& spec = specs_[id];
    for (int head = 0; head < spec.num_heads; ++head) {
      float* state = layer(slot, id) + head * head_floats(spec);
      for (int key = 0; key < spec.key_dim; ++key) {
        for (int value = 0; value < spec.value_dim; value += kPanelWidth) {
          visit_floats(state + value * spec.key_dim + key * kPanelWidth,
                       std::min(kPanelWidth, spec.value_dim - value));
        }
      }
      visit_floats(state + matrix_floats(spec), spec.history_floats());
    }
  }
}

}  // namespace moraine::cpu
