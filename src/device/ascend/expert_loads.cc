#include "device/ascend/expert_loads.h"

#include <span>

namespace moraine::ascend {

std::function<void(const View&)> ExpertLoads::watch(int layer, const ValueType& routes, int most_rows) {
  totals_.push_back({layer, 0, std::vector<int64_t>(routes.width)});
  const Memory chosen = Memory::pinned(int64_t{most_rows} * routes.copies * int64_t{sizeof(int)});
  choices_.emplace_back(routes, chosen);
  return [this, chosen](const View& experts) {
    queue_.move(chosen.data(), experts.data, experts.bytes(), ACL_MEMCPY_DEVICE_TO_HOST);
  };
}

// Logits that are not finite may have chosen anything.
void ExpertLoads::add_step(int num_tokens, int num_outputs) {
  for (size_t layer = 0; const auto& [routes, chosen] : choices_) {
    std::vector<int64_t>& counts = totals_[layer++].num_tokens;
    const int num_rows = routes.rows == Rows::tokens ? num_tokens : num_outputs;
    for (const int expert :
         std::span(reinterpret_cast<const int*>(chosen.data()), num_rows * routes.copies)) {
      if (Range{0, routes.width}.contains(expert)) ++counts[expert];
    }
  }
}

}  // namespace moraine::ascend
