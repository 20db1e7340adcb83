#include "device/cpu/state_store.h"

namespace moraine::cpu {

StateStore::StateStore(const Graph& graph, const Capacity& capacity) : num_slots_(capacity.num_states) {
  for (const StateSpec& spec : graph.states) {
    const int64_t floats = spec.num_heads * head_floats(spec);
    layer_offsets_.push_back(slot_floats_);
    slot_floats_ += floats;
    spare_floats_ = std::max(spare_floats_, floats);
  }
  pages_.emplace(num_slots_ * (slot_floats_ + spare_floats_) * sizeof(float), "the recurrent states");
}

}  // namespace moraine::cpu
