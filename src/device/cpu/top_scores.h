#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <span>

namespace moraine::cpu {

// Finds the `count` highest of any number of scores, in memory that depends on the count alone. Of equal
// scores the earlier wins, and a NaN has a place in the order like any other.
class TopScores {
 public:
  static int64_t scratch_floats(int count) { return 3 * room_for(count); }

  TopScores(int count, float* scratch)
      : count_(count),
        ranks_(reinterpret_cast<int32_t*>(scratch)),
        indices_(ranks_ + room_for(count)),
        spare_(indices_ + room_for(count)) {}

  // They follow those that it has had.
  void add(std::span<const float> scores) {
    for (const float score : scores) {
      const auto bits = std::bit_cast<int32_t>(score);
      ranks_[size_] = bits < 0 ? bits ^ INT32_MAX : bits;
      indices_[size_] = next_index_++;
      size_ += int{ranks_[size_] > threshold_};
      if (size_ == room_for(count_)) keep_best();
    }
  }

  // Ascending.
  std::span<const int> indices() {
    if (size_ > count_) keep_best();
    return {indices_, static_cast<size_t>(size_)};
  }

 private:
  static int64_t room_for(int count) { return 2 * int64_t{count} + 64; }

  void keep_best() {
    std::copy_n(ranks_, size_, spare_);
    std::nth_element(spare_, spare_ + count_ - 1, spare_ + size_, std::greater());
    threshold_ = spare_[count_ - 1];
    auto num_ties = std::count(spare_, spare_ + count_, threshold_);
    int kept = 0;
    for (int i = 0; i < size_; ++i) {
      const bool stays = ranks_[i] > threshold_ || (ranks_[i] == threshold_ && num_ties-- > 0);
      ranks_[kept] = ranks_[i];
      indices_[kept] = indices_[i];
      kept += int{stays};
    }
    size_ = kept;
  }

  int count_;
  int32_t* ranks_;  // of the candidates, in the order in which they came
  int* indices_;
  int32_t* spare_;
  int size_ = 0;
  int next_index_ = 0;
  int64_t threshold_ = INT64_MIN;
};

}  // namespace moraine::cpu
