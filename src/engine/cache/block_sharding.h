#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/cache/block_file.h"
#include "engine/options.h"
#include "models/model.h"

namespace moraine {

// What a layer has in a block: rows, each with all its heads side by side. See Program::export_block().
struct BlockPart {
  int num_rows = 0;
  int64_t row_bytes = 0;
};

using BlockParts = std::vector<BlockPart>;

// Of one cache group, with the draft head's layers.
BlockParts block_parts(const Model& model, const EngineOptions& options, Retention group);

int64_t block_bytes(std::span<const BlockPart> parts);

// Between a block as one rank alone would hold it, and the shards of a replica's tensor ranks.
class BlockSharding {
 public:
  BlockSharding(BlockParts whole, std::vector<BlockParts> by_rank);

  int64_t whole_bytes() const { return block_bytes(whole_); }

  std::vector<std::byte> join(Shards shards) const;

  // Throws an Error for a block of another size.
  Shards cut(std::span<const std::byte> whole) const;

 private:
  // Calls `visit(rank, offset, size)` for the runs of a whole block, in the order in which each rank has its
  // own.
  void for_each_run(const auto& visit) const;

  BlockParts whole_;
  std::vector<BlockParts> by_rank_;
  std::vector<std::vector<int64_t>> offsets_;  // within a row, by part and rank
};

}  // namespace moraine
