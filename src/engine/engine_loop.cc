#include <algorithm>
#include <limits>

#include "base/log.h"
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
  return !has_steps_to_run() && chores_.empty() && num_waiting_for_images() == 0;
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
    encoders_lead_ = std::max(encoders_lead_, {}) - (std::chrono::steady_clock::now() - began);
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
  if (schedules_ahead_ && chores_.empty() && num_waiting_for_images() == 0) schedule();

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

void Engine::schedule() {
  std::vector<ScheduledStep>& steps = queue_.emplace_back();
  for (Scheduler& scheduler : schedulers_) steps.push_back(scheduler.schedule(drafts_));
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
  publish_stats();
  executor_->start(Pass::target, std::move(inputs));
  running_ = std::move(batches);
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
