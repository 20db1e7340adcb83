#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "engine/cache/block_store.h"

// What engines tell one another to transfer blocks, as from prefill to decode.
namespace moraine {

// What two of them must have in common, as a user would look for it.
inline constexpr auto kCacheTerms = std::to_array<std::string_view>(
    {"build of moraine", "model", "--dtype, --quantization or --load-format", "--kv-cache-dtype",
     "--block-size", "--speculative-config: both or neither must draft with mtp"});

struct CacheFormat {
  std::array<Digest, kCacheTerms.size()> terms{};

  // Where this differs, blocks are good, but not the bits that the other would have computed.
  Digest arithmetic{};
};

// The blocks that it takes to resume after the start of a prompt. Engines of one format list them alike.
struct Prefix {
  struct Block {
    BlockName name;
    int64_t num_bytes = 0;
    bool is_there = false;
  };

  int replica = 0;
  int num_tokens = 0;
  Digest content{};  // of its tokens, images and adapter, without the salt
  std::vector<Block> blocks;
};

// As one rank alone would hold it, whatever the layout.
using WholeBlock = std::vector<std::byte>;

}  // namespace moraine
