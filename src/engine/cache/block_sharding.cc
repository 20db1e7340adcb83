#include "engine/cache/block_sharding.h"

#include <algorithm>

#include "base/error.h"
#include "engine/dtypes.h"
#include "engine/open_model.h"

namespace moraine {
namespace {

// Ranks take a row's heads in order. Where they outnumber the heads, neighbours hold copies of one, as
// Shard::split_heads() has it. A row that all ranks hold whole is a single head.
std::vector<int64_t> offsets_in_row(int64_t row_bytes, std::span<const int64_t> shard_bytes) {
  std::vector<int64_t> offsets;
  int64_t total = 0;
  for (const int64_t size : shard_bytes) offsets.push_back(std::exchange(total, total + size));
  if (total == row_bytes) return offsets;

  const int64_t head_bytes = shard_bytes.front();
  if (std::ranges::count(shard_bytes, head_bytes) != std::ssize(shard_bytes) || total < row_bytes ||
      row_bytes % head_bytes != 0) {
    throw Error("the ranks share a layer's cache in a way that cannot be transferred");
  }
  const auto num_heads = static_cast<int>(row_bytes / head_bytes);
  for (int head = 0; head < num_heads; ++head) {
    const Range ranks = share({0, static_cast<int>(shard_bytes.size())}, head, num_heads);
    std::fill(offsets.begin() + ranks.begin, offsets.begin() + ranks.end, head * head_bytes);
  }
  return offsets;
}

}  // namespace

BlockParts block_parts(const Model& model, const EngineOptions& options, Retention group) {
  const int block_size = options.cache.block_size;
  const Element element = cache_element(model, options);
  BlockParts parts;
  const auto add = [&](const Graph& layer, int num_rows) {
    const int64_t bytes = block_bytes(layer, group, block_size, element);
    if (bytes > 0) parts.push_back({num_rows, bytes / num_rows});
  };
  for (const Graph* graph : model.graphs()) {
    for (const CacheSpec& cache : graph->caches) {
      add({.caches = {cache}}, group.entries_per_block(block_size) * (cache.has_values() ? 2 : 1));
    }
    for (const StateSpec& state : graph->states) add({.states = {state}}, 1);
  }
  return parts;
}

int64_t block_bytes(std::span<const BlockPart> parts) {
  int64_t bytes = 0;
  for (const auto [num_rows, row_bytes] : parts) bytes += num_rows * row_bytes;
  return bytes;
}

BlockSharding::BlockSharding(BlockParts whole, std::vector<BlockParts> by_rank)
    : whole_(std::move(whole)), by_rank_(std::move(by_rank)) {
  for (size_t part = 0; part < whole_.size(); ++part) {
    std::vector<int64_t> shard_bytes;
    shard_bytes.reserve(by_rank_.size());
    for (const BlockParts& own : by_rank_) shard_bytes.push_back(own.at(part).row_bytes);
    offsets_.push_back(offsets_in_row(whole_[part].row_bytes, shard_bytes));
  }
}

void BlockSharding::for_each_run(const auto& visit) const {
  int64_t row_begin = 0;
  for (size_t part = 0; part < whole_.size(); ++part) {
    for (int row = 0; row < whole_[part].num_rows; ++row, row_begin += whole_[part].row_bytes) {
      for (size_t rank = 0; rank < by_rank_.size(); ++rank) {
        visit(rank, row_begin + offsets_[part][rank], by_rank_[rank][part].row_bytes);
      }
    }
  }
}

std::vector<std::byte> BlockSharding::join(Shards shards) const {
  if (shards.size() == 1) return std::move(shards.front());
  std::vector<std::byte> whole(whole_bytes());
  std::vector<int64_t> num_taken(shards.size());
  for_each_run([&](size_t rank, int64_t offset, int64_t size) {
    std::copy_n(shards[rank].begin() + num_taken[rank], size, whole.begin() + offset);
    num_taken[rank] += size;
  });
  return whole;
}

Shards BlockSharding::cut(std::span<const std::byte> whole) const {
  if (std::ssize(whole) != whole_bytes()) {
    throw Error("a block of {} bytes does not fit a cache whose blocks have {}", whole.size(), whole_bytes());
  }
  Shards shards(by_rank_.size());
  for (size_t rank = 0; rank < shards.size(); ++rank) shards[rank].reserve(block_bytes(by_rank_[rank]));
  for_each_run([&](size_t rank, int64_t offset, int64_t size) {
    shards[rank].insert(shards[rank].end(), whole.begin() + offset, whole.begin() + offset + size);
  });
  return shards;
}

}  // namespace moraine
