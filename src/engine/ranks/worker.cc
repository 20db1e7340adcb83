#include "engine/ranks/worker.h"

#include <numeric>

#include "base/log.h"
#include "base/numa.h"
#include "engine/deployment.h"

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

}  // namespace

Worker::Worker(Model shard, const OpenOrder& order, World* world)
    : model_(std::move(shard)),
      options_(order.options),
      picture_settings_(order.pictures),
      pool_(place_threads(options_, world)),
      samplers_(pool_.size(), Sampler(cpu::kernels_named(options_.instruction_set))) {
  if (world != nullptr) {
    Communicator& communicator = world->communicator();
    const Topology& machines = world->machines();
    ranks_.emplace(
        communicator, options_.layout,
        order.ranks_per_node ? Topology::in_runs(communicator.size(), *order.ranks_per_node) : machines);
    is_leader_ = ranks_->index_in_group() == 0;
  }
  const auto [index, count] = local_rank(world);
  const Processor::Setting setting{options_, pool_, ranks_ ? &*ranks_ : nullptr, index, count};
  processor_ = options_.on_gpu ? make_gpu_processor(setting) : make_cpu_processor(setting);
}

Report Worker::describe() const {
  return {.weight_bytes = weight_bytes(model_), .room = processor_->room_for(model_)};
}

void Worker::load(const LoadOrder& order) {
  const auto add = [&](std::unique_ptr<Program> program) {
    runners_.emplace_back(std::move(program), order.graph_sizes, order.capacity.block_size);
  };
  processor_->load([&](Device& device) {
    add(device.load(model_.graph, order.capacity));
    if (model_.draft) add(runners_[0].program().load_beside(*model_.draft));
    if (picture_settings_) pictures_.emplace(device, model_, *picture_settings_, order.max_picture_tokens);
  });
}

void Worker::check(const Picture& picture) const {
  if (!pictures_) throw Error("the model reads no pictures");
  pictures_->check(picture);
}

void Worker::start(const StepOrder& order) {
  Runner& runner = runners_[static_cast<int>(order.pass)];
  Step step = runner.step_for(order);
  if (pictures_) step.picture_rows = pictures_->rows_for(order.batch);
  num_outputs_ = step.num_rows(Rows::outputs);
  processor_->start(runner.plan_for(order), step, order.batch.hidden_rows, own_questions(order));
}

Report Worker::finish(const StepOrder& order) {
  return {.answers = answer(own_questions(order)), .counters = counters()};
}

const ResultRows& Worker::logits() {
  rows_.resize(num_outputs_);
  std::iota(rows_.begin(), rows_.end(), 0);
  logits_ = processor_->logits(rows_);
  return logits_;
}

std::span<const Question> Worker::own_questions(const StepOrder& order) const {
  return is_leader_ ? order.batch.questions : std::span<const Question>();
}

std::vector<Answer> Worker::answer(std::span<const Question> questions) {
  std::vector<Answer> answers(questions.size());
  processor_->finish(answers);
  rows_.clear();
  for (int row = 0; row < std::ssize(questions); ++row) {
    if (questions[row].num_logprobs || (questions[row].draw && !answers[row].drawn)) rows_.push_back(row);
  }
  if (rows_.empty()) return answers;

  logits_ = processor_->logits(rows_);
  pool_.for_each(static_cast<int>(rows_.size()), [&](int index, int thread) {
    const auto& [draw, given, num_logprobs] = questions[rows_[index]];
    const std::span<const float> logits = logits_[rows_[index]];
    Answer& answer = answers[rows_[index]];
    Sampler& sampler = samplers_[thread];
    try {
      if (draw && !answer.drawn) answer.drawn = sampler.draw(logits, *draw);
      if (num_logprobs) {
        answer.logprobs = sampler.logprobs(logits, answer.drawn.value_or(given), *num_logprobs);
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
