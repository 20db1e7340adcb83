#include "engine/drafting/head_backlog.h"

#include <algorithm>
#include <utility>

#include "engine/execution/model_inputs.h"

namespace moraine {
namespace {

constexpr int kMostRows = 32;

// A window's blocks, or a recurrent state, would have moved on by the time that the rows are run.
bool can_run_late(const Executor& executor) {
  const auto keeps_all = [](Retention retention) { return retention.kind == Retention::Kind::full; };
  return executor.has_states_at_hand() &&
         std::ranges::all_of(retentions_of(executor.own_worker().model().draft.value()), keeps_all);
}

}  // namespace

HeadBacklog::HeadBacklog(Executor& executor)
    : executor_(executor),
      capacity_(executor.deployment().capacity),
      most_rows_(can_run_late(executor) ? std::min(kMostRows, capacity_.num_tokens) : 0) {}

bool HeadBacklog::take(const Batch& batch) {
  const auto is_one_new_token = [](const Chunk& chunk) {
    return chunk.positions.size() == 1 && chunk.positions.end == chunk.sequence->num_tokens() - 1 &&
           chunk.positions.begin >= std::ssize(chunk.sequence->request.prompt);
  };
  const auto follows_on = [this](const Chunk& chunk) {
    const auto found = waiting_.find(chunk.sequence->id);
    return found == waiting_.end() || found->second.positions.end == chunk.positions.begin;
  };
  if (batch.empty() || num_rows_ + std::ssize(batch) > most_rows_ ||
      !std::ranges::all_of(batch, is_one_new_token) || !std::ranges::all_of(batch, follows_on)) {
    return false;
  }

  const ResultRows states = executor_.own_worker().hidden_states();
  bool ends_a_block = false;
  for (int row = 0; const Chunk& chunk : batch) {
    Rows& rows = waiting_.try_emplace(chunk.sequence->id, Rows{chunk.positions}).first->second;
    rows.positions.end = chunk.positions.end;
    std::ranges::copy(states[row++], std::back_inserter(rows.states));
    ++num_rows_;
    ends_a_block |= chunk.positions.end % capacity_.block_size == 0;
  }
  if (ends_a_block || num_rows_ + std::ssize(batch) > most_rows_) catch_up(batch);
  return true;
}

void HeadBacklog::catch_up(const Batch& batch) {
  if (std::exchange(num_rows_, 0) == 0) return;
  const auto waiting = std::exchange(waiting_, {});
  std::vector<WorkerInput> inputs(1);
  for (const Chunk& chunk : batch) {
    const auto found = waiting.find(chunk.sequence->id);
    if (found == waiting.end() || found->second.positions.end > chunk.positions.end) continue;
    const auto& [positions, states] = found->second;
    add_draft_rows(inputs[0], capacity_, chunk,
                   std::span(chunk.sequence->tokens()).subspan(positions.begin + 1, positions.size()),
                   positions.begin);
    inputs[0].earlier_states.insert(inputs[0].earlier_states.end(), states.begin(), states.end());
  }
  if (inputs[0].step.tokens.empty()) return;
  executor_.start(Pass::draft, std::move(inputs));
  executor_.finish();
}

}  // namespace moraine
