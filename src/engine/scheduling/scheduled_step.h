#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "engine/cache/group_manager.h"

namespace moraine {

// Who runs in a replica's step, and on how many rows at most. It may be decided before the step ahead of it
// has drawn its tokens, so it says nothing of tokens or positions.
struct ScheduledStep {
  struct Item {
    RequestId id;
    int num_tokens;
  };

  std::vector<Item> items;
};

// One sequence's part of a step that has been launched. It stays true, whatever becomes of the sequence.
struct Chunk {
  std::shared_ptr<const Sequence> sequence;
  Range positions;         // of its tokens, and then of its drafts
  Range output_positions;  // the last of them, whose logits are wanted; maybe none
  std::vector<Token> drafts;
  std::vector<GroupBlocks> blocks;  // by cache group
  int room = 0;                     // how many positions those hold
};

using Batch = std::vector<Chunk>;

// What may come after each sequence's last token.
using Drafts = std::unordered_map<RequestId, std::vector<Token>>;

}  // namespace moraine
