#pragma once

#include <deque>
#include <map>

namespace moraine {

// What a draft costs, as a share of what a token costs without drafts. That depends on the model, the machine
// and the batch, so it is measured: now and then a round has no drafts, and is compared with its neighbours.
class DraftPrice {
 public:
  // Drafting, and the step that checks the drafts.
  struct Round {
    int num_sequences = 0;  // 0 if the step had a prompt, and so is like no other
    int num_drafts = 0;
    double seconds = 0;
  };

  explicit DraftPrice(float first_guess) : first_guess_(first_guess) {}

  void record(const Round& round);

  // For the round after the last one. It is infinite if that is to have no drafts.
  float next(int num_sequences) const;

 private:
  // Of batches whose sizes are within a factor of two.
  struct Record {
    std::deque<float> prices;
    int num_rounds = 0;  // with drafts, since the last without
    double seconds = 0;  // of those
  };

  float first_guess_;
  Round last_;
  std::map<int, Record> records_;
};

// How many drafts, up to `most`, bring the most tokens for their time. hit_rate(i) is the chance that draft i
// holds if those before it do.
template <typename HitRate>
int num_worth_drafting(int most, float price, const HitRate& hit_rate) {
  float chance = 1;
  float tokens = 1;
  float cost = 1;
  for (int count = 0; count < most; ++count) {
    chance *= hit_rate(count);
    if (chance * cost < price * tokens) return count;
    tokens += chance;
    cost += price;
  }
  return most;
}

}  // namespace moraine
