#include <algorithm>
#include <limits>

#include "base/log.h"
#include "engine/cache/disk_cache.h"
#include "engine/drafting/drafter.h"
#include "engine/engine.h"
#include "engine/execution/model_inputs.h"
#include "engine/scheduling/image_queue.h"
#include "engine/scheduling/scheduler.h"

// The engine's own thread: schedule, launch, update, draft, deliver.
namespace moraine {

void Engine::run() {
  while (!is_stopping_ || !is_idle()) {
    take_mail();
    try {
      if (running_.empty()) std::ranges::for_each(std::exchange(chores_, {}), &Task::operator());
      throw_if_failed();
      take_turn();
      if (running_.empty() && can_save_blocks()) save_blocks();
    } catch (const RankFailure& failure) {
      break_down(failure.what());
    } catch (const std::exception& error) {  // out of memory, most likely
      log_error("a step failed: {}", error.what());
      end_all(error.what());
    }
    publish_stats();
  }
}

bool Engine::is_idle() const {
  return !has_steps_to_run() && chores_.empty() && num_waiting_for_images() == 0 && !can_save_blocks();
}

bool Engine::has_steps_to_run() const {
  return !running_.empty() || !std::ranges::all_of(schedulers_, &Scheduler::is_idle);
}

int Engine::num_waiting_for_images() const {
  int count = 0;
  for (const ImageQueue& queue : image_queues_) count += queue.num_waiting();
  return count;
}

void Engine::take_mail() {
  std::unique_lock lock(mutex_);
  has_mail_.wait(lock, [this] { return !mail_.empty() || !is_idle(); });
  const std::vector<Task> mail = std::exchange(mail_, {});
  num_arriving_ = 0;
  lock.unlock();
  for (const Task& task : mail) task();
}

void Engine::add(std::shared_ptr<Sequence> sequence) {
  const int replica = choose_replica(*sequence);
  if (sequence->request.images.empty()) return schedulers_[replica].add(std::move(sequence));
  const int num_cached = schedulers_[replica].cache().find_prefix(*sequence).num_blocks * limits_.block_size;
  image_queues_[replica].add(std::move(sequence), num_cached);
}

// The one that will be done with the prompt first: one that has its prefix, unless that is far busier. Equals
// take turns, so that a quiet server fills all its caches.
int Engine::choose_replica(const Sequence& sequence) {
  const auto count = static_cast<int>(schedulers_.size());
  const int first = last_replica_ + 1;
  int64_t least = std::numeric_limits<int64_t>::max();
  for (int turn = first; turn < first + count && count > 1; ++turn) {
    if (const int64_t cost = schedulers_[turn % count].cost_of(sequence); cost < least) {
      least = cost;
      last_replica_ = turn % count;
    }
  }
  return last_replica_;
}

// While both have work, the encoder and the steps get equal time.
void Engine::take_turn() {
  for (size_t replica = 0; replica < schedulers_.size(); ++replica) {
    for (auto& sequence : image_queues_[replica].take_ready()) schedulers_[replica].add(std::move(sequence));
  }
  if (!has_steps_to_run()) encoders_lead_ = {};
  const auto began = std::chrono::steady_clock::now();
  if (running_.empty() && encoders_lead_.count() <= 0 && encode_images()) {
    encoders_lead_ += std::chrono::steady_clock::now() - began;
  } else if (has_steps_to_run()) {
    step();
    const auto taken = std::chrono::steady_clock::now() - began;
    pacer_.record_step(taken);
    encoders_lead_ = std::max(encoders_lead_, {}) - taken;
    if (num_waiting_for_images() == 0) encoders_lead_ = {};
  }
}

// Returns whether there was a part to do.
bool Engine::encode_images() {
  if (num_waiting_for_images() == 0) return false;
  std::vector<std::optional<EncodePart>> parts(image_queues_.size());
  std::ranges::transform(image_queues_, parts.begin(), &ImageQueue::next_part);
  if (std::ranges::none_of(parts, [](const auto& part) { return part.has_value(); })) return false;
  publish_stats();
  executor_->encode_parts(parts);
  return true;
}

// An accelerator would idle through all but the run. So the next step may be scheduled while one runs, and
// launched before that one's outputs are delivered. It is then still running on return.
void Engine::step() {
  if (running_.empty()) {
    schedule();
    launch_next();
  }
  if (running_.empty()) return;  // the turn has gone to restoring a prefix
  if (may_schedule_ahead()) schedule();

  const std::vector<Batch> batches = std::exchange(running_, {});
  std::vector<std::vector<SampleResult>> results = executor_->finish();
  std::vector<Scheduler::Delivery> deliveries;
  // Those that have finished have left the scheduler, so nobody else would tell them after a failure.
  std::exception_ptr failure;
  try {
    for (size_t replica = 0; replica < batches.size(); ++replica) {
      schedulers_[replica].update(batches[replica], results[replica], deliveries);
    }
    if (drafter_) drafts_ = drafter_->draft(batches);
    if (!queue_.empty()) launch_next();
  } catch (...) {
    failure = std::current_exception();
  }
  publish_stats();
  for (auto& [sequence, output] : deliveries) {
    if (!sequence->sink(std::move(output))) remove(sequence->id);
  }
  if (failure) std::rethrow_exception(failure);
}

// All else needs the device between steps.
bool Engine::may_schedule_ahead() const {
  const bool may_restore = disk_ && std::ranges::any_of(schedulers_, &Scheduler::has_waiting);
  return schedules_ahead_ && chores_.empty() && num_waiting_for_images() == 0 && !may_restore &&
         !can_save_blocks();
}

// Replicas step together, so a long prompt of one slows the streams of all.
void Engine::schedule() {
  const int max_prompt_rows = pacer_.next_prompt_rows(
      !schedules_ahead_ && std::ranges::any_of(schedulers_, &Scheduler::has_streams) &&
      std::ranges::any_of(schedulers_, &Scheduler::has_long_prompt));
  std::vector<ScheduledStep>& steps = queue_.emplace_back();
  for (Scheduler& scheduler : schedulers_) steps.push_back(scheduler.schedule(drafts_, max_prompt_rows));
}

void Engine::launch_next() {
  std::vector<Batch> batches;
  std::vector<WorkerInput> inputs;
  for (size_t replica = 0; const ScheduledStep& step : queue_.front()) {
    batches.push_back(schedulers_[replica++].launch(step, drafts_));
    inputs.push_back(worker_input(batches.back(), executor_->deployment().capacity));
  }
  queue_.pop_front();
  if (std::ranges::all_of(batches, &Batch::empty)) return;
  num_rows_of_last_step_ = 0;
  for (const WorkerInput& input : inputs) num_rows_of_last_step_ += input.step.num_tokens();
  publish_stats();
  executor_->start(Pass::target, std::move(inputs));
  running_ = std::move(batches);
}

bool Engine::can_save_blocks() const { return disk_ && !is_broken_ && disk_->can_save(); }

// Enough to keep up with a prompt, and little beside the time of a step.
void Engine::save_blocks() {
  constexpr int64_t kLeastBytes = 4 << 20;
  constexpr int64_t kBytesPerRow = 256 << 10;
  const int64_t num_rows = std::exchange(num_rows_of_last_step_, 0);
  for (size_t replica = 0; replica < schedulers_.size(); ++replica) {
    disk_->save(replica, schedulers_[replica].cache(), kLeastBytes + num_rows * kBytesPerRow);
  }
}

void Engine::remove(RequestId id) {
  for (ImageQueue& queue : image_queues_) queue.remove(id);
  for (Scheduler& scheduler : schedulers_) scheduler.remove(id);
}

// A step that is running is left to end, with nobody to hear of it.
void Engine::end_all(const std::string& reason) {
  queue_.clear();
  const auto end = [&](const auto& sequence) {
    sequence->sink({.finish = FinishReason::error, .error = reason});
  };
  for (Scheduler& scheduler : schedulers_) std::ranges::for_each(scheduler.clear(), end);
  for (ImageQueue& queue : image_queues_) std::ranges::for_each(queue.clear(), end);
}

void Engine::break_down(const std::string& reason) {
  if (!is_broken_) failure_ = reason;
  is_broken_ = true;
  running_.clear();  // which would never end
  end_all(reason);
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(is_announced_, true) && failure_listener_) failure_listener_();
}

void Engine::publish_stats() {
  SchedulerStats stats;
  for (const Scheduler& scheduler : schedulers_) stats += scheduler.stats();
  const std::scoped_lock lock(mutex_);
  stats.num_waiting += num_arriving_ + num_waiting_for_images();
  stats_ = std::move(stats);
}

}  // namespace moraine
