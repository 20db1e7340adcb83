#include "device/cuda/arena.h"

#include <algorithm>
#include <map>
#include <set>

namespace moraine::cuda {

ArenaLayout::ArenaLayout(const Lowered& lowered, const Extent& most)
    : slot_of_value(lowered.values.size(), -1) {
  std::map<Value, const Task*> last_user;
  for (const Task& task : lowered.tasks) {
    for (const Value value : task.inputs) last_user[value] = &task;
    for (const Value value : task.outputs) last_user[value] = &task;
  }
  for (const Value result : lowered.results) last_user[result] = nullptr;

  std::set<std::pair<int64_t, int>> free_slots;  // by size
  const auto take_slot = [&](int64_t bytes, bool may_share) {
    if (!may_share || free_slots.empty()) {
      slot_bytes.push_back(bytes);
      return static_cast<int>(slot_bytes.size()) - 1;
    }
    const auto fit = free_slots.lower_bound({bytes, 0});
    const int slot = free_slots.extract(fit != free_slots.end() ? fit : std::prev(fit)).value().second;
    slot_bytes[slot] = std::max(slot_bytes[slot], bytes);
    return slot;
  };
  for (const Task& task : lowered.tasks) {
    for (const Value value : task.outputs) {
      const ValueLayout& layout = lowered.layout(value);
      slot_of_value[static_cast<int>(value)] =
          take_slot(most.num_rows(layout.type) * layout.row_bytes, last_user[value] != nullptr);
    }
    for (const std::vector<Value>* values : {&task.inputs, &task.outputs}) {
      for (const Value value : *values) {
        const int slot = slot_of_value[static_cast<int>(value)];
        if (last_user[value] == &task) free_slots.emplace(slot_bytes[slot], slot);
      }
    }
  }
}

Arena::Arena(ArenaLayout layout) : slot_of_value_(std::move(layout.slot_of_value)) {
  slots_.reserve(layout.slot_bytes.size());
  for (const int64_t bytes : layout.slot_bytes) slots_.push_back(Memory::on_gpu(bytes, "the activations"));
}

}  // namespace moraine::cuda
