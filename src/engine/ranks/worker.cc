#include "engine/ranks/worker.h"

#include <numeric>

#include "base/log.h"
#include "base/machine.h"
#include "base/numa.h"
#include "device/cpu/cpu_device.h"
#include "engine/deployment.h"
#include "engine/ranks/gpu_draws.h"

namespace moraine {
namespace {

// This process's place among the ranks of its machine.
struct LocalRank {
  int index = 0;
  int count = 1;
};

LocalRank local_rank(World* world) {
  if (world == nullptr) return {};
  const int rank = world->communicator().rank();
  const std::vector<int>& ranks = world->machines().ranks_of(world->machines().node_of(rank));
  return {static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin()), static_cast<int>(ranks.size())};
}

// Returns how many there are to be. Where a launcher has given the ranks cores of their own, its choice
// stands.
int place_threads(const EngineOptions& options, World* world) {
  static const std::vector<Cpus> nodes = numa_nodes();  // from before the first model was placed
  const int num_sharing = world != nullptr ? world->num_sharing_cores() : 1;
  const int num_threads = thread_count(options, num_sharing);
  const auto [index, count] = local_rank(world);
  if (nodes.size() == 1 || num_sharing != count || options.on_gpu) return num_threads;

  const std::optional<int> num_cores = keep_on_one_node(nodes, index, count, options.threads);
  if (num_cores && count < std::ssize(nodes)) {
    log_info("each rank keeps to one of {0} NUMA nodes; to use all, run {0} ranks with -tp or -dp",
             nodes.size());
  }
  return options.threads ? num_threads : *num_cores;
}

bool needs_logits(const Question& question, const Answer& so_far) {
  return question.num_logprobs || (question.draw && !so_far.drawn);
}

}  // namespace

Worker::Worker(Model shard, const OpenOrder& order, World* world)
    : model_(std::move(shard)),
      options_(order.options),
      picture_settings_(order.pictures),
      kernels_(cpu::kernels_named(options_.instruction_set)),
      memory_bytes_(available_memory_bytes()),
      pool_(place_threads(options_, world)),
      samplers_(pool_.size(), Sampler(kernels_)) {
  if (world != nullptr) {
    Communicator& communicator = world->communicator();
    const Topology& machines = world->machines();
    ranks_.emplace(
        communicator, options_.layout,
        order.ranks_per_node ? Topology::in_runs(communicator.size(), *order.ranks_per_node) : machines);
    is_leader_ = ranks_->index_in_group() == 0;
    memory_bytes_ /= local_rank(world).count;
  }
  if (!options_.on_gpu) return;
  gpu_ = cuda::open_gpu({.index = local_rank(world).index,
                         .exact = options_.dtype == "float32",
                         .profile = options_.profile,
                         .ranks = ranks_ ? &*ranks_ : nullptr},
                        pool_);
}

Report Worker::describe() {
  const CacheRoom room =
      gpu_ ? cache_room(model_, options_, *gpu_) : cache_room(model_, options_, memory_bytes_);
  if (gpu_) max_picture_tokens_ = room.num_picture_tokens;  // on the CPU, room costs nothing until it is used
  return {.weight_bytes = weight_bytes(model_), .room = room};
}

void Worker::load(const LoadOrder& order) {
  if (!gpu_) {
    CpuDevice cpu(pool_, kernels_, options_.profile, ranks_ ? &*ranks_ : nullptr);
    return load_on(cpu, order);
  }
  try {
    load_on(*gpu_, order);
  } catch (const std::exception& error) {
    // GPUs capture their graphs together, so the others would wait for this one.
    if (ranks_) ranks_->communicator.fail(fmt::format("rank {}: {}", ranks_->rank(), error.what()));
    throw;
  }
}

void Worker::load_on(Device& device, const LoadOrder& order) {
  const auto add = [&](std::unique_ptr<Program> program) {
    runners_.emplace_back(std::move(program), order.graph_sizes, order.capacity.block_size);
  };
  add(device.load(model_.graph, order.capacity));
  if (model_.draft) add(runners_[0].program().load_beside(*model_.draft));
  if (picture_settings_) {
    pictures_.emplace(device, model_, *picture_settings_, std::min(order.max_model_len, max_picture_tokens_));
  }
}

void Worker::start(const StepOrder& order) {
  const Batch& batch = order.batch;
  Runner& runner = runners_[static_cast<int>(order.pass)];
  Step step = runner.step_for(order);
  if (pictures_) step.picture_rows = pictures_->rows_for(batch);
  num_outputs_ = step.num_rows(Rows::outputs);
  if (gpu_) {
    gpu_draws_.clear();
    for (int row = 0; is_leader_ && row < std::ssize(batch.questions); ++row) {
      const std::optional<Draw>& draw = batch.questions[row].draw;
      if (draw && gpu_can_draw(*draw)) gpu_draws_.push_back(gpu_draw(*draw, row));
    }
    return gpu_->start(runner.plan_for(order), step, batch.hidden_rows, gpu_draws_);
  }
  step.input = hidden_states(batch.hidden_rows);
  results_ = runner.plan_for(order).run(step);
  logits_ = results_[0];
}

Report Worker::finish(const StepOrder& order) {
  std::vector<Answer> answers = answer(is_leader_ ? order.batch.questions : std::span<const Question>());
  return {.answers = std::move(answers), .counters = counters()};
}

const ResultRows& Worker::logits() {
  if (gpu_) {
    std::vector<int> rows(num_outputs_);
    std::iota(rows.begin(), rows.end(), 0);
    logits_ = gpu_->fetch_logits(rows);
  }
  return logits_;
}

// Copied, since a draft's own pass overwrites those of the draft before.
std::span<const float> Worker::hidden_states(std::span<const int> rows) {
  hidden_states_.clear();
  for (const int row : rows) {
    hidden_states_.insert(hidden_states_.end(), results_[1][row].begin(), results_[1][row].end());
  }
  return hidden_states_;
}

// Fetches the logits of the rows that are left to the sampler, which also says what is wrong with bad ones.
std::vector<Answer> Worker::answers_of_gpu(std::span<const Question> questions) {
  std::vector<Answer> answers(questions.size());
  const std::span<const Token> drawn = gpu_->finish();
  for (size_t i = 0; i < drawn.size(); ++i) {
    if (drawn[i] >= 0) answers[gpu_draws_[i].row].drawn = drawn[i];
  }
  std::vector<int> rows;
  for (int row = 0; row < std::ssize(questions); ++row) {
    if (needs_logits(questions[row], answers[row])) rows.push_back(row);
  }
  if (!rows.empty()) logits_ = gpu_->fetch_logits(rows);
  return answers;
}

std::vector<Answer> Worker::answer(std::span<const Question> questions) {
  std::vector<Answer> answers = gpu_ ? answers_of_gpu(questions) : std::vector<Answer>(questions.size());
  if (std::ranges::equal(questions, answers, std::not_fn(needs_logits))) return answers;
  pool_.for_each(static_cast<int>(questions.size()), [&](int row, int thread) {
    const auto& [draw, given, num_logprobs] = questions[row];
    Answer& answer = answers[row];
    try {
      if (draw && !answer.drawn) answer.drawn = samplers_[thread].draw(logits_[row], *draw);
      if (num_logprobs) {
        answer.logprobs =
            samplers_[thread].logprobs(logits_[row], answer.drawn.value_or(given), *num_logprobs);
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
