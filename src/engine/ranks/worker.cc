#include "engine/ranks/worker.h"

#include "base/machine.h"
#include "device/cpu/cpu_device.h"
#include "engine/deployment.h"

namespace moraine {

Worker::Worker(Model shard, const OpenOrder& order, World* world)
    : model_(std::move(shard)),
      options_(order.options),
      picture_settings_(order.pictures),
      kernels_(cpu::kernels_named(options_.instruction_set)),
      memory_bytes_(available_memory_bytes()),
      pool_(thread_count(options_, world != nullptr ? world->num_sharing_cores() : 1)),
      samplers_(pool_.size(), Sampler(kernels_)) {
  if (world == nullptr) return;
  Communicator& communicator = world->communicator();
  const Topology& machines = world->machines();
  ranks_.emplace(
      communicator, options_.layout,
      order.ranks_per_node ? Topology::in_runs(communicator.size(), *order.ranks_per_node) : machines);
  is_leader_ = ranks_->index_in_group() == 0;
  memory_bytes_ /= std::ssize(machines.ranks_of(machines.node_of(communicator.rank())));
}

Report Worker::describe() const {
  return {.weight_bytes = weight_bytes(model_), .room = cache_room(model_, options_, memory_bytes_)};
}

void Worker::load(const LoadOrder& order) {
  CpuDevice device(pool_, kernels_, options_.profile, ranks_ ? &*ranks_ : nullptr);
  const auto add = [&](std::unique_ptr<Program> program) {
    runners_.emplace_back(std::move(program), order.graph_sizes, order.capacity.block_size);
  };
  add(device.load(model_.graph, order.capacity));
  if (model_.draft) add(runners_[0].program().load_beside(*model_.draft));
  if (picture_settings_) pictures_.emplace(device, model_, *picture_settings_, order.max_model_len);
}

Report Worker::run(const StepOrder& order) {
  results_ = runners_[static_cast<int>(order.pass)].run(
      order, hidden_states(order.batch.hidden_rows),
      pictures_ ? pictures_->rows_for(order.batch) : std::span<const float* const>());
  return {.answers = is_leader_ ? answer(order.batch.questions) : std::vector<Answer>(),
          .counters = counters()};
}

// Copied, since a draft's own pass overwrites those of the draft before.
std::span<const float> Worker::hidden_states(std::span<const int> rows) {
  hidden_states_.clear();
  for (const int row : rows) {
    hidden_states_.insert(hidden_states_.end(), results_[1][row].begin(), results_[1][row].end());
  }
  return hidden_states_;
}

std::vector<Answer> Worker::answer(std::span<const Question> questions) {
  std::vector<Answer> answers(questions.size());
  if (questions.empty()) return answers;
  pool_.for_each(static_cast<int>(questions.size()), [&](int row, int thread) {
    const auto& [draw, given, num_logprobs] = questions[row];
    Answer& answer = answers[row];
    try {
      if (draw) answer.drawn = samplers_[thread].draw(logits()[row], *draw);
      if (num_logprobs) {
        answer.logprobs =
            samplers_[thread].logprobs(logits()[row], answer.drawn.value_or(given), *num_logprobs);
      }
    } catch (const Error& error) {
      answer.error = error.what();
    }
  });
  return answers;
}

// Where experts are sliced, every rank of a group sees the same load, and the first speaks for all.
RankCounters Worker::counters() const {
  RankCounters counters;
  for (const Runner& runner : runners_) {
    counters.dispatch_traffic += runner.program().dispatch_traffic();
    if (!is_leader_ && !options_.layout.expert_parallel) continue;
    std::ranges::copy(runner.program().expert_loads(), std::back_inserter(counters.expert_loads));
  }
  return counters;
}

std::map<std::string, double> Worker::op_seconds() const {
  std::map<std::string, double> totals;
  for (const Runner& runner : runners_) {
    for (const auto& [op, seconds] : runner.program().op_seconds()) totals[op] += seconds;
  }
  return totals;
}

}  // namespace moraine
