#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/pages.h"
#include "device/cpu/kv_cache.h"
#include "device/cpu/packed_matrix.h"
#include "graph/step.h"

namespace moraine::cpu {

// A head's state is its matrix, as [value / 16][key][16], then the last inputs of its convolution, as
// [tap][query, key, value].
inline int64_t matrix_floats(const StateSpec& spec) {
  return int64_t{spec.key_dim} * round_up(spec.value_dim, kPanelWidth);
}
inline int64_t head_floats(const StateSpec& spec) {
  return matrix_floats(spec) + round_up(spec.history_floats(), kPanelWidth);
}

// The slots for recurrent states. All layers of a slot lie together, so that memory is touched only as far as
// slots are used.
class StateStore {
 public:
  StateStore(const Graph& graph, const Capacity& capacity);

  // Of the cache, if the graph has states.
  int group() const { return group_; }

  // The heads of one layer, one after another.
  float* layer(int slot, StateId id) const { return memory() + slot * slot_floats_ + layer_offsets_[id]; }

  // Room for a copy of any one layer of a slot.
  float* spare(int slot) const { return memory() + num_slots_ * slot_floats_ + slot * spare_floats_; }

  // As Program has them.
  void export_block(int slot, std::span<std::byte> bytes) const;
  void import_block(int slot, std::span<const std::byte> bytes);

 private:
  template <typename Byte>
  void copy_block(int slot, Byte* next) const;

  float* memory() const { return reinterpret_cast<float*>(pages_->data()); }

  std::span<const StateSpec> specs_;
  int group_ = -1;
  int num_slots_ = 0;
  int64_t slot_floats_ = 0;
  int64_t spare_floats_ = 0;
  std::vector<int64_t> layer_offsets_;
  std::optional<Pages> pages_;
};

}  // namespace moraine::cpu
