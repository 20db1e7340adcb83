#include "device/step_packer.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace moraine {
namespace {

constexpr size_t kArrayAlignment = 16;

static_assert(StepView::kMaxInputs == kMaxInputs);

}  // namespace

StepPacker::StepPacker(const Capacity& capacity) {
  if (capacity.cache_groups.size() > StepView::kMaxCacheGroups) {
    throw Error("the model has {} kinds of cache; the limit is {}", capacity.cache_groups.size(),
                StepView::kMaxCacheGroups);
  }
  for (int group = 0; group < std::ssize(capacity.cache_groups); ++group) {
    if (capacity.cache_groups[group].retention.is_paged()) continue;
    recurrent_group_ = group;
    saver_of_state_.resize(capacity.cache_groups[group].num_blocks);
  }
}

template <typename Place>
StepView StepPacker::lay_out(const Place& place) const {
  const auto put = [&]<typename T>(std::span<const T> array) {
    return array.empty() ? nullptr : reinterpret_cast<const T*>(place(std::as_bytes(array)));
  };
  StepView view{step_->num_tokens(),
                step_->num_outputs(),
                static_cast<int>(sequences_.size()),
                put(std::span(tokens_)),
                put(std::span(sequences_)),
                put(std::span(step_->output_rows)),
                put(draws_),
                {},
                {}};
  for (size_t group = 0; group < step_->caches.size(); ++group) {
    const auto& [slots, blocks, starts] = step_->caches[group];
    view.caches[group] = {put(std::span(slots)), put(std::span(blocks)), put(std::span(starts))};
  }
  for (InputId id = 0; id < kMaxInputs; ++id) {
    const RowsView& rows = inputs_[id].rows;
    view.inputs[id] = {
        rows.is_on_device ? rows.data : put(std::span(rows.data, rows.num_rows * rows.row_bytes)),
        rows.row_bytes, put(inputs_[id].row_of_token)};
  }
  return view;
}

int64_t StepPacker::take(const Step& step, const BoundInputs& inputs, std::span<const DrawRequest> draws) {
  step_ = &step;
  inputs_ = inputs;
  draws_ = draws;
  tokens_.clear();
  sequences_.clear();
  for (const Range rows : step.sequences) {
    for (int row = rows.begin; row < rows.end; ++row) {
      tokens_.push_back({step.tokens[row], step.positions[row], static_cast<int>(sequences_.size())});
    }
    sequences_.push_back({rows.begin, rows.size(), 0});
  }
  if (recurrent_group_ >= 0 && !step.sequences.empty()) find_overwritten_states();

  int64_t size = 0;
  lay_out([&size](std::span<const std::byte> array) {
    size += round_up(array.size(), kArrayAlignment);
    return array.data();
  });
  return size;
}

void StepPacker::find_overwritten_states() {
  const BlockTables& tables = step_->caches[recurrent_group_];
  std::ranges::fill(saver_of_state_, -1);
  for (int token = 0; token < step_->num_tokens(); ++token) {
    if (tables.slots[token] != BlockTables::kNone) saver_of_state_[tables.slots[token]] = token;
  }
  for (int sequence = 0; sequence < std::ssize(sequences_); ++sequence) {
    const int start = *tables.table_of(sequence);
    const int saver = start == BlockTables::kNone ? -1 : saver_of_state_[start];
    sequences_[sequence].state_is_overwritten =
        saver >= 0 && !step_->sequences[sequence].contains(saver) ? 1 : 0;
  }
}

StepView StepPacker::pack(std::byte* bytes, const std::byte* destination) const {
  int64_t end = 0;
  return lay_out([&](std::span<const std::byte> array) {
    std::ranges::copy(array, bytes + end);
    return destination + std::exchange(end, end + round_up(array.size(), kArrayAlignment));
  });
}

}  // namespace moraine
