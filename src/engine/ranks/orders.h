#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "engine/deployment.h"
#include "engine/options.h"
#include "engine/sampler.h"
#include "graph/device.h"
#include "image/settings.h"

// What the front asks of a rank, and what the rank reports. A rank keeps nothing of a request between orders
// but its cache blocks, so the front is the only one that ever decides.
namespace moraine {

// What is wanted of one row of logits.
struct Question {
  std::optional<Draw> draw;
  Token given = 0;  // the token to score, if none is drawn
  std::optional<int> num_logprobs;
};

struct Answer {
  std::optional<Token> drawn;
  std::optional<PositionLogprobs> logprobs;
  std::string error;
};

// One group's tokens in a step: a Step that owns its memory, with a question for each output row or for none.
struct Batch {
  struct Run {
    Range rows;
    Range blocks;
    int state = -1;
  };

  // Some of a picture's tokens, in the rows from `first_row` on.
  struct PictureRun {
    PictureDigest digest;
    Range cells;
    int first_row = 0;
    std::shared_ptr<const Picture> to_encode;  // null if the ranks have done so
  };

  int num_tokens() const { return static_cast<int>(tokens.size()); }

  // Consecutive tokens of a sequence, of which the last `num_outputs` need logits.
  void add(std::span<const Token> run, int first_position, std::span<const int> sequence_blocks,
           int num_outputs);

  std::vector<Token> tokens;
  std::vector<int> positions;
  std::vector<std::array<int, 3>> rope_positions;
  std::vector<int> state_saves;
  std::vector<Run> runs;
  std::vector<int> blocks;
  std::vector<int> output_rows;
  std::vector<int> hidden_rows;  // in a draft: for each token, its row in the states of the pass before
  std::vector<Question> questions;
  std::vector<PictureRun> pictures;
  std::vector<PictureDigest> kept_pictures;  // unless this is empty, the ranks forget all others
};

enum class Pass { target, draft };

// Builds a rank's shard of a model, and asks how much room there is for it.
struct OpenOrder {
  std::string name;
  std::string folder;  // on the front's machine
  EngineOptions options;
  std::optional<int> ranks_per_node;        // in place of the real machines
  std::optional<PictureSettings> pictures;  // if the encoder is to run
  std::string download_dir;
};

struct LoadOrder {
  Capacity capacity;
  std::vector<int> graph_sizes;
  int max_picture_tokens = 0;
};

struct StepOrder {
  Pass pass = Pass::target;
  std::optional<int> graph_size;  // or eager
  DispatchMethod dispatch_method = DispatchMethod::allgather;
  Batch batch;
};

struct Order {
  int model = 0;  // in the order of opening
  std::variant<OpenOrder, LoadOrder, StepOrder> task;
};

// Totals since loading.
struct RankCounters {
  Traffic dispatch_traffic;
  std::vector<ExpertLoad> expert_loads;
};

struct Report {
  std::string error;

  // After opening.
  int64_t weight_bytes = 0;
  CacheRoom room;

  // After a step. Only a group's first rank has answers.
  std::vector<Answer> answers;
  RankCounters counters;
};

// These replace `bytes`.
void encode(const Order& order, std::vector<std::byte>& bytes);
void encode(const Report& report, std::vector<std::byte>& bytes);
void decode(std::span<const std::byte> bytes, Order& order);
void decode(std::span<const std::byte> bytes, Report& report);

}  // namespace moraine
