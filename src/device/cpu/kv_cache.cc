#include "device/cpu/kv_cache.h"

#include <numeric>

#include "device/cpu/packed_matrix.h"

namespace moraine::cpu {
namespace {

CacheLayer lay_out(const CacheSpec& spec, const Capacity& capacity) {
  CacheLayer layer{.element = spec.element(capacity.cache_element),
                   .num_heads = spec.num_heads,
                   .head_dim = spec.head_dim,
                   .block_size = capacity.block_size,
                   .run_length = spec.latent_rank ? 1 : std::gcd(capacity.block_size, kPanelWidth)};
  const int64_t bytes_per_dim = int64_t{layer.run_length} * element_bytes(layer.element);
  layer.keys_bytes = spec.latent_rank ? 0 : spec.head_dim * bytes_per_dim;
  layer.run_bytes = layer.keys_bytes + round_up(spec.head_dim, kPanelWidth) * bytes_per_dim;
  layer.head_bytes = round_up(capacity.block_size / layer.run_length * layer.run_bytes, kLineBytes);
  if (const CacheSpec::Scales* scales = spec.scales(capacity.cache_element)) {
    layer.key_scaling = {scales->keys.scale.read(), scales->keys.offset.read()};
    if (!spec.latent_rank) layer.value_scaling = {scales->values.scale.read(), scales->values.offset.read()};
  }
  return layer;
}

}  // namespace

KvCache::KvCache(const Graph& graph, const Capacity& capacity, ThreadPool& pool)
    : layers_(graph.caches.size()) {
  pool.for_each(static_cast<int>(layers_.size()),
                [&](int id, int /*thread*/) { layers_[id] = lay_out(graph.caches[id], capacity); });
  int64_t block_bytes = 0;
  for (const CacheLayer& layer : layers_) block_bytes += layer.num_heads * layer.head_bytes;
  // With an even number of heads in a block, one head's blocks would crowd into a few sets of the L2 cache.
  if (!layers_.empty() && block_bytes / layers_[0].head_bytes % 2 == 0) block_bytes += layers_[0].head_bytes;

  std::byte* memory = pages_.emplace(capacity.num_blocks * block_bytes, "the key/value cache").data();
  for (CacheLayer& layer : layers_) {
    layer.memory = memory;
    layer.block_bytes = block_bytes;
    memory += layer.num_heads * layer.head_bytes;
  }
}

}  // namespace moraine::cpu
