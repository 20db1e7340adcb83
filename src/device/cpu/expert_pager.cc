#include "device/cpu/expert_pager.h"

#include <algorithm>
#include <numeric>

#include "base/machine.h"

namespace moraine::cpu {
namespace {

// Uses halve in about 200 steps, which follows a change of subject and not each sentence.
constexpr int kStepsPerRanking = 32;
constexpr float kKeptPerRanking = 0.9F;

// What a hot expert may lag behind another before it gives way, since that costs a read.
constexpr float kLeadOfHotExperts = 1.5F;

}  // namespace

ExpertPager::ExpertPager(const MappedFile& file, const std::map<Value, std::vector<ByteRange>>& layers,
                         double share)
    : file_(file), has_room_for_all_(share >= 1), num_faults_(count_major_faults()) {
  int64_t all_bytes = 0;
  for (const auto& [routes, layer] : layers) {
    first_experts_[routes] = static_cast<int>(experts_.size());
    for (const ByteRange bytes : layer) {
      experts_.push_back({.bytes = bytes, .is_hot = has_room_for_all_, .was_fetched = has_room_for_all_});
      all_bytes += bytes.size();
    }
  }
  room_bytes_ = static_cast<int64_t>(share * static_cast<double>(all_bytes));
  ranking_.resize(experts_.size());
  std::iota(ranking_.begin(), ranking_.end(), 0);
  missing_.reserve(experts_.size());
  passing_.reserve(experts_.size());
}

// While no step has had to wait for the disk, what was fetched is taken to be there, without a system call.
void ExpertPager::begin_step() {
  const int64_t num_faults = count_major_faults();
  may_have_lost_pages_ = num_faults != num_faults_;
  num_faults_ = num_faults;
  if (!has_room_for_all_ && ++num_steps_ > kStepsPerRanking) {
    rank_experts();
    num_steps_ = 1;
  }
}

int ExpertPager::choose(int first_expert, std::span<const int> starts) {
  for (const int index : passing_) {
    if (!experts_[index].is_hot) cool(experts_[index]);
  }
  passing_.clear();
  missing_.clear();
  for (int i = 0; i + 1 < std::ssize(starts); ++i) {
    if (starts[i] == starts[i + 1]) continue;
    Expert& expert = experts_[first_expert + i];
    ++expert.uses;
    if (!expert.is_hot && hot_bytes_ + expert.bytes.size() <= room_bytes_) {
      expert.is_hot = true;
      hot_bytes_ += expert.bytes.size();
    }
    if (!expert.is_hot) passing_.push_back(first_expert + i);
    const bool is_there = (expert.was_fetched && !may_have_lost_pages_) || file_.is_resident(expert.bytes);
    if (!is_there) missing_.push_back(first_expert + i);
    expert.was_fetched = true;
  }
  return static_cast<int>(missing_.size());
}

void ExpertPager::cool(Expert& expert) const {
  file_.mark_cold(expert.bytes);
  expert.was_fetched = false;
}

void ExpertPager::rank_experts() {
  std::ranges::sort(ranking_, std::greater(), [this](int index) {
    return experts_[index].uses + (experts_[index].is_hot ? kLeadOfHotExperts : 0);
  });
  hot_bytes_ = 0;
  for (const int index : ranking_) {
    Expert& expert = experts_[index];
    const bool stays = expert.uses > 0 && hot_bytes_ + expert.bytes.size() <= room_bytes_;
    if (expert.is_hot && !stays) cool(expert);
    if (stays) hot_bytes_ += expert.bytes.size();
    expert.is_hot = stays;
    expert.uses *= kKeptPerRanking;
  }
}

}  // namespace moraine::cpu
