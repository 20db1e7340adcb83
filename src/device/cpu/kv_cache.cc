#include "device/cpu/kv_cache.h"

#include <numeric>

#include "device/cpu/block_copy.h"
#include "device/cpu/packed_matrix.h"

namespace moraine::cpu {
namespace {

CacheLayer lay_out(const CacheSpec& spec, const Capacity& capacity) {
  CacheLayer layer{.group = capacity.find_group(spec.retention()),
                   .element = spec.element(capacity.cache_element),
                   .has_steps = spec.has_steps(capacity.cache_element),
                   .multiplies_integers =
                       spec.latent_rank && !spec.is_exact &&
                       (capacity.cache_element == Element::int16 || capacity.cache_element == Element::int8),
                   .num_heads = spec.num_heads,
                   .head_dim = spec.head_dim,
                   .block_size = capacity.block_size,
                   .compress_ratio = spec.compress_ratio,
                   .run_length = spec.has_values() ? std::gcd(capacity.block_size, kPanelWidth) : 1};
  const int64_t size = element_bytes(layer.element);
  const int key_dim = round_up(spec.head_dim, layer.has_steps ? 4 : 1);  // in whole words
  layer.keys_bytes = spec.has_values() ? key_dim * layer.run_length * size : 0;
  layer.run_bytes = layer.keys_bytes + layer.values_per_run() * size +
                    layer.run_length * spec.step_bytes_per_head(capacity.cache_element);
  layer.head_bytes = round_up(layer.entries_per_block() / layer.run_length * layer.run_bytes, kLineBytes);
  if (const CacheSpec::Scales* scales = spec.scales(capacity.cache_element)) {
    layer.key_scaling = {scales->keys.scale.read(), scales->keys.offset.read()};
    if (spec.has_values()) layer.value_scaling = {scales->values.scale.read(), scales->values.offset.read()};
  }
  return layer;
}

// Most numbers are copied one at a time, so their size is a constant.
template <size_t kSize, typename Byte>
Byte* copy_head(const CacheLayer& layer, CacheLayer::Run run, int place, bool of_keys, Byte* next) {
  const RunLayout layout = layer.run_layout();
  const int head_dim = layer.head_dim;
  if (of_keys) {
    for (int dim = 0; dim < head_dim; ++dim) {
      next = copy_held(run.keys + layout.key(place, dim) * kSize, kSize, next);
    }
  } else if (layout.in_pairs) {
    const int64_t low_bytes = layer.low_bytes_offset();
    for (int dim = 0; dim < head_dim; ++dim) {
      std::byte* high = run.values + layout.value(place, dim);
      if constexpr (kSize == 2) next = copy_held(high + low_bytes, 1, next);
      next = copy_held(high, 1, next);
    }
  } else {
    for (int dim = 0; dim < head_dim; dim += kPanelWidth) {
      next = copy_held(run.values + layout.value(place, dim) * kSize,
                       std::min(kPanelWidth, head_dim - dim) * kSize, next);
    }
  }
  if (!layer.has_steps || kSize > 1) return next;
  return copy_held((of_keys ? layer.key_steps(run) : layer.value_steps(run)) + place, sizeof(float), next);
}

template <typename Byte>
Byte* copy_layer(const CacheLayer& layer, int block, bool of_keys, Byte* next) {
  const int size = element_bytes(layer.element);
  const auto copy_one =
      size == 1 ? copy_head<1, Byte> : (size == 2 ? copy_head<2, Byte> : copy_head<4, Byte>);
  for (int position = 0; position < layer.entries_per_block(); ++position) {
    for (int head = 0; head < layer.num_heads; ++head) {
      next = copy_one(layer, layer.run(block, head, position), position % layer.run_length, of_keys, next);
    }
  }
  return next;
}

// A plain row lies as values do in runs of one position.
template <typename Byte>
void copy_block(std::span<const CacheLayer> layers, int group, int block, Byte* next) {
  for (const CacheLayer& layer : layers) {
    if (layer.group != group) continue;
    if (layer.keys_bytes > 0) next = copy_layer(layer, block, /*of_keys=*/true, next);
    next = copy_layer(layer, block, /*of_keys=*/false, next);
  }
}

}  // namespace

KvCache::KvCache(const Graph& graph, const Capacity& capacity, ThreadPool& pool)
    : layers_(graph.caches.size()) {
  pool.for_each(static_cast<int>(layers_.size()),
                [&](int id, int /*thread*/) { layers_[id] = lay_out(graph.caches[id], capacity); });
  for (int group = 0; group < std::ssize(capacity.cache_groups); ++group) {
    place_group(group, capacity.cache_groups[group].num_blocks);
  }
}

void KvCache::place_group(int group, int num_blocks) {
  std::vector<CacheLayer*> layers;
  int64_t block_bytes = 0;
  for (CacheLayer& layer : layers_) {
    if (layer.group != group) continue;
    layers.push_back(&layer);
    block_bytes += layer.num_heads * layer.head_bytes;
  }
  if (layers.empty()) return;
  // With an even number of heads in a block, one head's blocks would crowd into a few sets of the L2 cache.
  if (block_bytes / layers[0]->head_bytes % 2 == 0) block_bytes += layers[0]->head_bytes;
  // Likewise a panel of values in the L1 cache, where it is read from eight blocks at once.
  constexpr int64_t kL1PeriodBytes = 4096;
  if (block_bytes % (kL1PeriodBytes / 2) == 0) block_bytes += kL1PeriodBytes / 8;

  // A panel that starts within the last row may end beyond it.
  std::byte* memory =
      pages_.emplace_back(num_blocks * block_bytes + kLineBytes, "the key/value cache").data();
  for (CacheLayer* layer : layers) {
    layer->memory = memory;
    layer->block_bytes = block_bytes;
    memory += layer->num_heads * layer->head_bytes;
  }
}

void KvCache::export_block(int group, int block, std::span<std::byte> bytes) const {
  copy_block(layers_, group, block, bytes.data());
}

void KvCache::import_block(int group, int block, std::span<const std::byte> bytes) {
  copy_block(layers_, group, block, bytes.data());
}

}  // namespace moraine::cpu
