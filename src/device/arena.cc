#include "device/arena.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

namespace moraine {

ArenaLayout::ArenaLayout(std::span<const Stage> stages, std::span<const Size> sizes,
                         std::span<const Result> results)
    : slot_of_value(sizes.size(), -1) {
  std::map<Value, const Stage*> last_user;
  for (const Stage& stage : stages) {
    for (const Value value : stage.inputs) last_user[value] = &stage;
    for (const Value value : stage.outputs) last_user[value] = &stage;
  }
  for (const Result& result : results) last_user[result.value] = nullptr;

  std::set<std::tuple<Rows, int64_t, int>> free_slots;  // by size
  const auto take_slot = [&](Value value) {
    const Size wanted = sizes[static_cast<int>(value)];
    const auto fit = free_slots.lower_bound({wanted.rows, wanted.bytes_each, 0});
    if (last_user[value] != nullptr && fit != free_slots.end() && std::get<Rows>(*fit) == wanted.rows) {
      return std::get<int>(free_slots.extract(fit).value());
    }
    slots.push_back(wanted);
    return static_cast<int>(slots.size()) - 1;
  };
  for (const Stage& stage : stages) {
    for (const Value value : stage.outputs) slot_of_value[static_cast<int>(value)] = take_slot(value);
    for (const std::vector<Value>* values : {&stage.inputs, &stage.outputs}) {
      for (const Value value : *values) {
        const int slot = slot_of(value);
        if (last_user[value] == &stage) free_slots.emplace(slots[slot].rows, slots[slot].bytes_each, slot);
      }
    }
  }
}

}  // namespace moraine
