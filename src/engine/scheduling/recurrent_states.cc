#include "engine/scheduling/recurrent_states.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace moraine {

int RecurrentStates::num_skippable(std::span<const PrefixId> prefixes) const {
  while (!prefixes.empty() && !pool_.find(prefixes.back()) && !unwritten_.contains(prefixes.back())) {
    prefixes = prefixes.first(prefixes.size() - 1);
  }
  return static_cast<int>(prefixes.size());
}

bool RecurrentStates::can_start_from(PrefixId prefix) const {
  const std::optional<int> snapshot = pool_.find(prefix);
  return !unwritten_.contains(prefix) && pool_.num_free() > (snapshot && !pool_.is_used(*snapshot) ? 1 : 0);
}

void RecurrentStates::start(Sequence& sequence, PrefixId prefix, int num_cached_blocks) {
  Sequence::State& state = sequence.state;
  state = {.current = pool_.find(prefix), .branch_blocks = num_cached_blocks};
  if (state.current) pool_.retain(*state.current);
  state.own = pool_.allocate();
}

void RecurrentStates::plan(Sequence& sequence, Range positions) {
  std::vector<Sequence::State::Save>& saves = sequence.state.saves;
  const int real_end = std::min(positions.end, sequence.num_tokens());
  for (int end = real_end + 1; end <= positions.end; ++end) saves.push_back({end, pool_.allocate()});

  // From the last, which is worth most if slots run out.
  const int last = real_end / block_size_;
  bool has_last = false;
  for (int num_blocks = last; num_blocks * block_size_ > positions.begin && pool_.num_free() > 0;
       --num_blocks) {
    if (!wants_snapshot(sequence, num_blocks, last)) continue;
    saves.push_back({num_blocks * block_size_, pool_.allocate()});
    has_last = has_last || saves.back().num_tokens == real_end;
    if (num_blocks <= std::ssize(sequence.prefixes)) unwritten_.insert(sequence.prefixes[num_blocks - 1]);
  }
  if (has_last) return;
  saves.push_back({real_end, *sequence.state.own});
  pool_.retain(*sequence.state.own);
}

int RecurrentStates::last_prompt_boundary(const Sequence& sequence) const {
  return (static_cast<int>(sequence.request.prompt.size()) - 1) / block_size_;
}

// A later prompt mostly leaves this one near its end, or where this one left an earlier one. At distances
// from the end that double, few snapshots lose at most as much again as the part that differs.
bool RecurrentStates::wants_snapshot(const Sequence& sequence, int num_blocks, int last_in_step) const {
  if (!keeps_snapshots_) return false;
  if (num_blocks <= std::ssize(sequence.prefixes) && pool_.find(sequence.prefixes[num_blocks - 1])) {
    return false;
  }
  const int distance = last_prompt_boundary(sequence) - num_blocks;
  if (distance < 0) return num_blocks == last_in_step;
  return distance == 0 || std::has_single_bit(static_cast<unsigned>(distance)) ||
         num_blocks == sequence.state.branch_blocks;
}

void RecurrentStates::settle(Sequence& sequence) {
  Sequence::State& state = sequence.state;
  unwritten_.clear();
  if (state.current) pool_.release(*std::exchange(state.current, std::nullopt));
  std::ranges::sort(state.saves, {}, &Sequence::State::Save::num_tokens);
  for (const auto [num_tokens, slot] : std::exchange(state.saves, {})) {
    const int num_blocks = num_tokens / block_size_;
    if (slot != state.own && num_tokens % block_size_ == 0 && num_blocks <= std::ssize(sequence.prefixes)) {
      keep_snapshot(sequence, slot, num_blocks);
    }
    if (num_tokens == sequence.num_computed) {
      state.current = slot;
    } else {
      pool_.release(slot);
    }
  }
}

// Of the output only the latest is kept: a next turn has all of it, or drops it from its start.
void RecurrentStates::keep_snapshot(Sequence& sequence, int slot, int num_blocks) {
  const PrefixId prefix = sequence.prefixes[num_blocks - 1];
  if (pool_.publish(slot, prefix) != slot || num_blocks <= last_prompt_boundary(sequence)) return;
  if (const auto earlier = pool_.find(std::exchange(sequence.state.output_snapshot, prefix))) {
    pool_.unpublish(*earlier);
  }
}

void RecurrentStates::release(Sequence& sequence) {
  const Sequence::State state = std::exchange(sequence.state, {});
  if (state.current) pool_.release(*state.current);
  if (state.own) pool_.release(*state.own);
}

}  // namespace moraine
