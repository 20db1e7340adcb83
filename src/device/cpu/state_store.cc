#include "device/cpu/state_store.h"

#include "device/cpu/block_copy.h"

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

template <typename Byte>
void StateStore::copy_block(int slot, Byte* next) const {
  const auto copy_floats = [&](float* first, int count) {
    next = copy_held(first, count * sizeof(float), next);
  };
  for (StateId id = 0; id < std::ssize(specs_); ++id) {
    const StateSpec& spec = specs_[id];
    for (int head = 0; head < spec.num_heads; ++head) {
      float* state = layer(slot, id) + head * head_floats(spec);
      for (int key = 0; key < spec.key_dim; ++key) {
        for (int value = 0; value < spec.value_dim; value += kPanelWidth) {
          copy_floats(state + value * spec.key_dim + key * kPanelWidth,
                      std::min(kPanelWidth, spec.value_dim - value));
        }
      }
      copy_floats(state + matrix_floats(spec), spec.history_floats());
    }
  }
}

void StateStore::export_block(int slot, std::span<std::byte> bytes) const { copy_block(slot, bytes.data()); }

void StateStore::import_block(int slot, std::span<const std::byte> bytes) { copy_block(slot, bytes.data()); }

}  // namespace moraine::cpu
