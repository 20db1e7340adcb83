#include "device/cuda/state_store.h"

#include <algorithm>

namespace moraine::cuda {

StateStore::StateStore(const Graph& graph, const Capacity& capacity, WeightStore& weights)
    : spares_(Memory::on_gpu(spare_bytes(graph, capacity), "the recurrent states")) {
  for (const CacheSpec& spec : graph.caches) {
    const Type type = type_of(spec.element(capacity.cache_element));
    const int group = capacity.find_group(spec.retention());
    const int64_t bytes =
        int64_t{spec.retention().entries_per_block(capacity.block_size)} * spec.width() * bits_of(type) / 8;
    const CacheSpec::Scales* scales = spec.scales(capacity.cache_element);
    const auto side = [&](CacheQuantization CacheSpec::Scales::* which) -> CacheView::Side {
      std::byte* const data = add_part(capacity, group, bytes, "the cache");
      if (scales == nullptr) return {data};
      return {data, weights.keep((scales->*which).scale.read()),
              weights.keep((scales->*which).offset.read())};
    };
    const CacheView::Side keys = side(&CacheSpec::Scales::keys);
    caches_.push_back({.keys = keys,
                       .values = spec.has_values() ? side(&CacheSpec::Scales::values) : keys,
                       .type = type,
                       .group = group,
                       .num_heads = spec.num_heads,
                       .row_dim = spec.head_dim,
                       .key_dim = spec.head_dim,
                       .value_dim = spec.latent_rank.value_or(spec.head_dim),
                       .compress_ratio = spec.compress_ratio,
                       .window = spec.window.value_or(0),
                       .block_size = capacity.block_size});
  }
  for (const StateSpec& spec : graph.states) {
    recurrent_group_ = capacity.find_group(kRecurrent);
    states_.push_back(reinterpret_cast<float*>(
        add_part(capacity, recurrent_group_, spec.floats() * 4, "the recurrent states")));
  }
}

std::byte* StateStore::add_part(const Capacity& capacity, int group, int64_t block_bytes,
                                std::string_view purpose) {
  parts_.push_back(
      {group, block_bytes, Memory::on_gpu(capacity.cache_groups[group].num_blocks * block_bytes, purpose)});
  return parts_.back().memory.data();
}

int64_t StateStore::spare_bytes(const Graph& graph, const Capacity& capacity) {
  int64_t most = 0;
  for (const StateSpec& spec : graph.states) {
    most =
        std::max(most, capacity.cache_groups[capacity.find_group(kRecurrent)].num_blocks * spec.floats() * 4);
  }
  return most;
}

std::vector<std::span<std::byte>> StateStore::parts_of(int group, int block) const {
  std::vector<std::span<std::byte>> parts;
  for (const Part& part : parts_) {
    if (part.group == group) {
      parts.emplace_back(part.memory.data() + block * part.block_bytes, part.block_bytes);
    }
  }
  return parts;
}

}  // namespace moraine::cuda
