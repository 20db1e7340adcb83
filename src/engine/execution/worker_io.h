#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "base/sha256.h"
#include "engine/balancing/expert_move.h"
#include "engine/cache/block_sharding.h"
#include "engine/memory/memory_plan.h"
#include "engine/sampling/sampler.h"
#include "image/settings.h"

// What the executor sends a worker, and what comes back. A worker keeps nothing of a request between steps
// but its cache blocks and encoded images, so rank 0 is the only one that ever decides.
namespace moraine {

// Builds a rank's shard of a model without reading weights, and asks how much room there is for it.
struct OpenModel {
  std::string name;
  std::string folder;  // on the machine of rank 0
  EngineOptions options;
  std::optional<int> ranks_per_node;    // in place of the real machines
  std::optional<ImageSettings> images;  // if the encoder is to run
  std::string download_dir;
  std::string mmproj;          // on the machine of rank 0; empty for none
  std::string overrides;       // of the config
  Digest checkpoint_sample{};  // that of rank 0
};

// Reads the weights and captures the graphs, with the sizes that all ranks have room for.
struct LoadModel {
  Capacity capacity;
  std::vector<int> graph_sizes;
  int max_image_tokens = 0;
  ExpertLoads expert_loads;  // that the first placement follows
};

struct TransferBlock {
  int group = 0;
  int block = 0;
  std::optional<std::vector<std::byte>> bytes;  // to import; without them the block is exported
};

// An image is encoded in parts between passes, so that other requests go on meanwhile. A pass that has to
// encode an image itself abandons the one under way.
struct EncodePart {
  Digest digest{};
  std::shared_ptr<const Image> to_begin;  // null to go on
  std::vector<Digest> kept_images;        // as in WorkerInput
};

enum class Pass { target, draft };

// A replica's part in a pass.
struct WorkerInput {
  // For a graph's input of integers, as in Binding. Tokens past the end of `row_of_token` have no row.
  struct NamedRows {
    std::vector<int> values;
    std::vector<int> row_of_token;
  };

  // Some of an image's tokens, in the rows from `first_row` on.
  struct ImageRun {
    Digest digest;
    Range cells;
    int first_row = 0;
    std::shared_ptr<const Image> to_encode;  // null if the ranks have done so
  };

  Pass pass = Pass::target;
  std::optional<int> graph_size;  // or eager
  Step step;
  std::map<std::string, NamedRows> inputs;
  std::vector<int> hidden_rows;        // in a draft: for each token, its row in the states of the pass before
  std::vector<float> earlier_states;   // or the states themselves, and it then counts as no "pass before"
  std::vector<SampleRequest> samples;  // one for each output row, or none
  std::vector<ImageRun> images;
  std::vector<Digest> kept_images;  // unless this is empty, the ranks forget all others
  MoveOrders moves;                 // of experts between ranks
};

struct WorkerCall {
  int model = 0;  // in the order of opening
  std::variant<OpenModel, LoadModel, TransferBlock, EncodePart, WorkerInput> task;
};

// A rank's answer to OpenModel.
struct ShardInfo {
  int64_t weight_bytes = 0;
  MemoryPlan memory;
  std::vector<BlockParts> block_parts;  // by cache group
};

// Its answer to a WorkerInput.
struct PassOutput {
  std::vector<SampleResult> samples;  // on a replica's first rank only
  Counters counters;
  MoveProgress moves;
};

// Has the error, or else the one member that answers the call.
struct WorkerOutput {
  std::string error;
  ShardInfo shard;
  std::vector<std::byte> block;  // that a TransferBlock exports
  bool is_encoded = false;       // the EncodePart was its image's last
  PassOutput pass;
};

// These replace `bytes`.
void encode(const WorkerCall& call, std::vector<std::byte>& bytes);
void encode(const WorkerOutput& output, std::vector<std::byte>& bytes);
void decode(std::span<const std::byte> bytes, WorkerCall& call);
void decode(std::span<const std::byte> bytes, WorkerOutput& output);

}  // namespace moraine
