#include "device/cuda/state_store.h"

#include <algorithm>

namespace moraine::cuda {
namespace {

int64_t layer_bytes(const StateSpec& spec, const Capacity& capacity) {
  return int64_t{capacity.num_states} * spec.num_heads *
         (spec.key_dim * spec.value_dim + spec.history_floats()) * 4;
}

}  // namespace

StateStore::StateStore(const Graph& graph, const Capacity& capacity, WeightStore& weights)
    : spares_(Memory::on_gpu(spare_bytes(graph, capacity), "the recurrent states")) {
  for (const CacheSpec& spec : graph.caches) {
    const Type type = type_of(spec.element(capacity.cache_element));
    const int64_t bytes =
        int64_t{capacity.num_blocks} * capacity.block_size * spec.width() * bits_of(type) / 8;
    const CacheSpec::Scales* scales = spec.scales(capacity.cache_element);
    const auto side = [&](CacheQuantization CacheSpec::Scales::* which) -> CacheView::Side {
      std::byte* const data = cache_memory_.emplace_back(Memory::on_gpu(bytes, "the cache")).data();
      if (scales == nullptr) return {data};
      return {data, weights.keep((scales->*which).scale.read()),
              weights.keep((scales->*which).offset.read())};
    };
    const CacheView::Side keys = side(&CacheSpec::Scales::keys);
    caches_.push_back({.keys = keys,
                       .values = spec.latent_rank ? keys : side(&CacheSpec::Scales::values),
                       .type = type,
                       .num_heads = spec.num_heads,
                       .key_dim = spec.head_dim,
                       .value_dim = spec.latent_rank.value_or(spec.head_dim),
                       .block_size = capacity.block_size});
  }
  for (const StateSpec& spec : graph.states) {
    states_.push_back(Memory::on_gpu(layer_bytes(spec, capacity), "the recurrent states"));
  }
}

int64_t StateStore::spare_bytes(const Graph& graph, const Capacity& capacity) {
  int64_t most = 0;
  for (const StateSpec& spec : graph.states) most = std::max(most, layer_bytes(spec, capacity));
  return most;
}

}  // namespace moraine::cuda
