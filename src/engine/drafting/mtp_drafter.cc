#include <algorithm>

#include "engine/drafting/drafter.h"
#include "engine/execution/model_inputs.h"

// The head's row at position i reads the model's state there and token i + 1, and guesses token i + 2.
namespace moraine {
namespace {

class MtpDrafter final : public Drafter {
 public:
  MtpDrafter(const Speculation& settings, Executor& executor)
      : num_tokens_(settings.num_tokens), executor_(executor), capacity_(executor.deployment().capacity) {}

  Drafts draft(std::span<const Batch> batches) override {
    Drafts drafts;
    std::vector<Drafting> drafting(batches.size());
    for (int depth = 0; depth < num_tokens_; ++depth) {
      std::vector<WorkerInput> inputs;
      inputs.reserve(batches.size());
      for (size_t replica = 0; replica < batches.size(); ++replica) {
        inputs.push_back(depth == 0 ? follow_step(batches[replica], drafting[replica])
                                    : go_deeper(drafts, drafting[replica]));
      }
      if (std::ranges::all_of(inputs, [](const WorkerInput& input) { return input.step.tokens.empty(); })) {
        break;
      }
      executor_.start(Pass::draft, std::move(inputs));
      const std::vector<std::vector<SampleResult>> results = executor_.finish();
      for (size_t replica = 0; replica < batches.size(); ++replica) {
        for (size_t row = 0; row < results[replica].size(); ++row) {
          // A head whose logits are not numbers drafts token 0, which is as harmless as any wrong guess.
          drafts[drafting[replica][row]->sequence->id].push_back(results[replica][row].drawn.value_or(0));
        }
      }
    }
    return drafts;
  }

 private:
  using Drafting = std::vector<const Chunk*>;  // one for each output of the last pass

  static void want_likeliest(WorkerInput& input) {
    input.step.output_rows.push_back(input.step.num_tokens() - 1);
    input.samples.push_back({.draw = Draw{.sampling = {.temperature = 0}}});
  }

  // The head has a cache of its own, so it reads every row that the step kept, of prompts too.
  WorkerInput follow_step(const Batch& batch, Drafting& drafting) const {
    WorkerInput input;
    int first_row = 0;
    for (const Chunk& chunk : batch) {
      const Range kept = overlap(chunk.positions, {0, chunk.sequence->num_tokens() - 1});
      for (int i = 0; i < kept.size(); ++i) input.hidden_rows.push_back(first_row + i);
      first_row += chunk.positions.size();
      if (kept.size() <= 0) continue;
      add_draft_rows(input, capacity_, chunk,
                     std::span(chunk.sequence->tokens()).subspan(kept.begin + 1, kept.size()), kept.begin);
      if (max_drafts(chunk) == 0) continue;
      want_likeliest(input);
      drafting.push_back(&chunk);
    }
    return input;
  }

  // The head reads its own last state and guess.
  WorkerInput go_deeper(const Drafts& drafts, Drafting& drafting) const {
    WorkerInput input;
    const Drafting before = std::exchange(drafting, {});
    for (int row = 0; row < std::ssize(before); ++row) {
      const Chunk& chunk = *before[row];
      const std::vector<Token>& own = drafts.at(chunk.sequence->id);
      const int position = chunk.sequence->num_tokens() - 2 + static_cast<int>(own.size());
      if (std::ssize(own) >= max_drafts(chunk) || position >= chunk.room) continue;
      add_draft_rows(input, capacity_, chunk, {&own.back(), 1}, position);
      input.hidden_rows.push_back(row);
      want_likeliest(input);
      drafting.push_back(&chunk);
    }
    return input;
  }

  int num_tokens_;
  Executor& executor_;
  const Capacity& capacity_;
};

}  // namespace

std::unique_ptr<Drafter> make_mtp_drafter(const Speculation& settings, Executor& executor) {
  return std::make_unique<MtpDrafter>(settings, executor);
}

}  // namespace moraine
