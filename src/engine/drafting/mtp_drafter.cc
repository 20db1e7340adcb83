#include <algorithm>

#include "engine/drafting/drafter.h"
#include "engine/ranks/picture_rows.h"

// The head's row at position i reads the model's state there and token i + 1, and guesses token i + 2.
namespace moraine {
namespace {

class MtpDrafter final : public Drafter {
 public:
  MtpDrafter(const Speculation& settings, Crew& crew) : num_tokens_(settings.num_tokens), crew_(crew) {}

  void draft(std::span<const GroupStep> groups) override {
    std::vector<Drafting> drafting(groups.size());
    for (int depth = 0; depth < num_tokens_; ++depth) {
      std::vector<Batch> batches;
      batches.reserve(groups.size());
      for (size_t group = 0; group < groups.size(); ++group) {
        batches.push_back(depth == 0 ? follow_step(groups[group].chunks, drafting[group])
                                     : go_deeper(groups[group].scheduler, drafting[group]));
      }
      if (std::ranges::all_of(batches, [](const Batch& batch) { return batch.tokens.empty(); })) return;
      const std::vector<std::vector<Answer>> answers = crew_.run(Pass::draft, std::move(batches));
      for (size_t group = 0; group < groups.size(); ++group) {
        for (size_t row = 0; row < answers[group].size(); ++row) {
          // A head whose logits are not numbers drafts token 0, which is as harmless as any wrong guess.
          drafting[group][row]->drafts.push_back(answers[group][row].drawn.value_or(0));
        }
      }
    }
  }

 private:
  using Drafting = std::vector<Sequence*>;  // one for each output of the last pass

  static Question likeliest() { return {.draw = Draw{.sampling = {.temperature = 0}}}; }

  bool wants_more(const Sequence& sequence) const {
    return std::ssize(sequence.drafts) < sequence.max_drafts(crew_.deployment().max_model_len);
  }

  // The head has a cache of its own, so it reads every row that the step kept, of prompts too.
  Batch follow_step(std::span<const Chunk> chunks, Drafting& drafting) const {
    Batch batch;
    int first_row = 0;
    for (const auto& [sequence, positions, output_positions] : chunks) {
      const Range kept = overlap(positions, {0, sequence->num_tokens() - 1});
      const bool drafts = kept.size() > 0 && wants_more(*sequence);
      if (kept.size() > 0) {
        batch.add(std::span(sequence->tokens).subspan(kept.begin + 1, kept.size()), kept.begin,
                  sequence->blocks, drafts ? 1 : 0);
        add_pictures(batch, sequence->request, kept.begin + 1);
      }
      for (int i = 0; i < kept.size(); ++i) batch.hidden_rows.push_back(first_row + i);
      first_row += positions.size();
      if (!drafts) continue;
      batch.questions.push_back(likeliest());
      drafting.push_back(sequence);
    }
    return batch;
  }

  // The head reads its own last state and guess.
  Batch go_deeper(Scheduler& scheduler, Drafting& drafting) const {
    Batch batch;
    const Drafting before = std::exchange(drafting, {});
    for (int row = 0; row < std::ssize(before); ++row) {
      Sequence& sequence = *before[row];
      const int position = sequence.num_tokens() - 2 + static_cast<int>(sequence.drafts.size());
      if (!wants_more(sequence) || scheduler.reserve(sequence, position + 1) <= position) continue;
      batch.add({&sequence.drafts.back(), 1}, position, sequence.blocks, 1);
      add_pictures(batch, sequence.request, position + 1);
      batch.hidden_rows.push_back(row);
      batch.questions.push_back(likeliest());
      drafting.push_back(&sequence);
    }
    return batch;
  }

  int num_tokens_;
  Crew& crew_;
};

}  // namespace

std::unique_ptr<Drafter> make_mtp_drafter(const Speculation& settings, Crew& crew) {
  return std::make_unique<MtpDrafter>(settings, crew);
}

}  // namespace moraine
