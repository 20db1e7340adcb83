#include <algorithm>

#include "engine/drafting/drafter.h"
#include "engine/drafting/head_backlog.h"
#include "engine/execution/model_inputs.h"

// The head's row at position i reads the model's state there and token i + 1, and guesses token i + 2.
namespace moraine {
namespace {

// How the drafts in one place have fared. It starts out hopeful, and as it forgets it becomes so again, so
// drafts that were given up get another try.
class HitRate {
 public:
  float value() const { return (num_hits_ + 1) / (num_tries_ + 1); }

  void count(bool is_hit) {
    num_hits_ += is_hit ? 1 : 0;
    ++num_tries_;
  }

  void age() {
    constexpr float kKept = 1 - 1.0F / 128;
    num_hits_ *= kKept;
    num_tries_ *= kKept;
  }

 private:
  float num_hits_ = 0;
  float num_tries_ = 0;
};

class MtpDrafter final : public Drafter {
 public:
  MtpDrafter(const Speculation& settings, Executor& executor)
      : Drafter(settings, settings.is_adaptive ? kFirstPrice : 0),
        executor_(executor),
        capacity_(executor.deployment().capacity),
        backlog_(executor),
        hit_rates_(settings.num_tokens) {}

 private:
  using Drafting = std::vector<const Chunk*>;  // one for each output of the last pass

  Drafts draft_at(std::span<const Batch> batches, float price) override {
    std::ranges::for_each(hit_rates_, &HitRate::age);
    for (const Batch& batch : batches) {
      for (const Chunk& chunk : batch) score(chunk);
    }
    const int count = num_worth_drafting(static_cast<int>(hit_rates_.size()), price,
                                         [&](int place) { return hit_rates_[place].value(); });
    if (count == 0 && backlog_.take(batches[0])) return {};
    backlog_.catch_up(batches[0]);

    Drafts drafts;
    std::vector<Drafting> drafting(batches.size());
    for (int depth = 0; depth < std::max(count, 1); ++depth) {
      std::vector<WorkerInput> inputs;
      inputs.reserve(batches.size());
      for (size_t replica = 0; replica < batches.size(); ++replica) {
        inputs.push_back(depth == 0 ? follow_step(batches[replica], count > 0, drafting[replica])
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

  void score(const Chunk& chunk) {
    const std::vector<Token>& tokens = chunk.sequence->tokens();
    const size_t first = chunk.positions.end - chunk.drafts.size();
    for (size_t place = 0; place < chunk.drafts.size() && first + place < tokens.size(); ++place) {
      hit_rates_[place].count(chunk.drafts[place] == tokens[first + place]);
    }
  }

  static void want_likeliest(WorkerInput& input) {
    input.step.output_rows.push_back(input.step.num_tokens() - 1);
    input.samples.push_back({.draw = Draw{.sampling = {.temperature = 0}}});
  }

  // The head has a cache of its own, so it reads every row that the step kept, of prompts too. A row that
  // drafts nothing goes no further than that cache.
  WorkerInput follow_step(const Batch& batch, bool drafts, Drafting& drafting) const {
    WorkerInput input;
    int first_row = 0;
    for (const Chunk& chunk : batch) {
      const Range kept = overlap(chunk.positions, {0, chunk.sequence->num_tokens() - 1});
      for (int i = 0; i < kept.size(); ++i) input.hidden_rows.push_back(first_row + i);
      first_row += chunk.positions.size();
      if (kept.size() <= 0) continue;
      add_draft_rows(input, capacity_, chunk,
                     std::span(chunk.sequence->tokens()).subspan(kept.begin + 1, kept.size()), kept.begin);
      if (!drafts || max_drafts(chunk) == 0) continue;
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

  Executor& executor_;
  const Capacity& capacity_;
  HeadBacklog backlog_;
  std::vector<HitRate> hit_rates_;  // by a draft's place, over all sequences
};

}  // namespace

std::unique_ptr<Drafter> make_mtp_drafter(const Speculation& settings, Executor& executor) {
  return std::make_unique<MtpDrafter>(settings, executor);
}

}  // namespace moraine
