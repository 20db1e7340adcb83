#include "device/cpu/kv_cache.h"

#include <numeric>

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

void visit_head(const CacheLayer& layer, const CacheLayer::Run& run, int position, bool of_keys,
                const BlockVisitor& visit) {
  const size_t size = element_bytes(layer.element);
  const int place = position % layer.run_length;
  const RunLayout layout = layer.run_layout();
  const int stretch = of_keys || layout.in_pairs ? 1 : kPanelWidth;
  for (int dim = 0; dim < layer.head_dim; dim += stretch) {
    if (of_keys) {
      visit({run.keys + layout.key(place, dim) * size, size});
    } else if (layer.element == Element::int16) {
      std::byte* high = run.values + layout.value(place, dim);
      visit({high + layer.low_bytes_offset(), 1});
      visit({high, 1});
    } else {
      visit({run.values + layout.value(place, dim) * size, std::min(stretch, layer.head_dim - dim) * size});
    }
  }
  if (layer.has_steps && layer.element == Element::int8) {
    visit(std::as_writable_bytes(
        std::span((of_keys ? layer.key_steps(run) : layer.value_steps(run)) + place, 1)));
  }
}

void visit_layer(const CacheLayer& layer, int block, bool of_keys, const BlockVisitor& visit) {
  for (int position = 0; position < layer.entries_per_block(); ++position) {
    for (int head = 0; head < layer.num_heads; ++head) {
      visit_head(layer, layer.run(block, head, position), position, of_keys, visit);
    }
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

// A plain row lies as values do in runs of one position.
void KvCache::visit_block(int group, int block, const BlockVisitor& visit) const {
  for (const CacheLayer& layer : layers_) {
    if (layer.group != group) continue;
    if (layer.keys_bytes > 0) visit_layer(layer, block, /*of_keys=*/true, visit);
    visit_layer(layer, block, /*of_keys=*/false, visit);
  }
}

}  // namespace moraine::cpu
