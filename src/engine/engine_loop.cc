#include <algorithm>
#include <limits>

#include "base/log.h"
#include "device/table/devices.h"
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
    run_posted_tasks();
    try {
      if (is_between_steps()) std::ranges::for_each(std::exchange(deferred_, {}), &Task::operator());
      throw_if_failed();
      step_or_encode();
      if (is_between_steps() && can_save_blocks()) save_blocks();
    } catch (const RankFailure& failure) {
      fail_permanently(failure.what());
    } catch (const std::exception& error) {  // out of memory, most likely
      log_error("a step failed: {}", error.what());
      abort_all(error.what());
    }
    publish_stats();
  }
}

bool Engine::is_idle() const {
  return !has_steps_to_run() && deferred_.empty() && num_waiting_for_images() == 0 && !can_save_blocks();
}

bool Engine::has_steps_to_run() const {
  return !is_between_steps() || !std::ranges::all_of(schedulers_, &Scheduler::is_idle);
}

int Engine::num_waiting_for_images() const {
  int count = 0;
  for (const ImageQueue& queue : image_queues_) count += queue.num_waiting();
  return count;
}

void Engine::run_posted_tasks() {
  std::unique_lock lock(mutex_);
  has_posted_.wait(lock, [this] { return !posted_.empty() || !is_idle(); });
  const std::vector<Task> tasks = std::exchange(posted_, {});
  num_arriving_ = 0;
  lock.unlock();
  for (const Task& task : tasks) task();
}

void Engine::add(std::shared_ptr<Sequence> sequence) {
  const int replica = choose_replica(*sequence);
  if (sequence->request.images.empty()) return schedulers_[replica].add(std::move(sequence));
  const int num_cached = schedulers_[replica].cache().find_prefix(*sequence).num_blocks * limits_.block_size;
  image_queues_[replica].add(std::move(sequence), num_cached);
}

// The replica that will be done with the prompt first: one that has its prefix, unless that is far busier.
// Ties go round robin, so that a quiet server fills all its caches.
int Engine::choose_replica(const Sequence& sequence) {
  const auto count = static_cast<int>(schedulers_.size());
  const int first = last_replica_ + 1;
  int64_t least = std::numeric_limits<int64_t>::max();
  for (int turn = first; turn < first + count && count > 1; ++turn) {
    if (const int64_t cost = schedulers_[turn % count].backlog_for(sequence); cost < least) {
      least = cost;
      last_replica_ = turn % count;
    }
  }
  return last_replica_;
}

// While both have work, the encoder and the steps get equal time.
void Engine::step_or_encode() {
  for (size_t replica = 0; replica < schedulers_.size(); ++replica) {
    for (auto& sequence : image_queues_[replica].take_ready()) schedulers_[replica].add(std::move(sequence));
  }
  if (!has_steps_to_run()) encoder_lead_ = {};
  const auto began = std::chrono::steady_clock::now();
  if (is_between_steps() && encoder_lead_.count() <= 0 && encode_images()) {
    encoder_lead_ += std::chrono::steady_clock::now() - began;
  } else if (has_steps_to_run()) {
    step();
    const auto taken = std::chrono::steady_clock::now() - began;
    pacer_.record_step(taken);
    replica_pacer_.record_step(taken);
    encoder_lead_ = std::max(encoder_lead_, {}) - taken;
    if (num_waiting_for_images() == 0) encoder_lead_ = {};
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

// An accelerator would idle while the host schedules and delivers. So the next step may be scheduled while
// one runs, and launched before that one's outputs are delivered. It is then still running on return.
//
// With pipeline stages, the step that is launched enters the first, and the one that ends leaves the last.
void Engine::step() {
  if (running_.empty()) {
    if (is_between_steps() || !must_drain_pipeline()) schedule();
    launch_next();
  }
  if (running_.empty()) return;  // as the scheduler has only restored some of a prefix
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
    if (drafter_ && !batches.empty()) {
      for (const Batch& batch : batches) {
        for (const Chunk& chunk : batch) drafts_.erase(chunk.sequence->id);
      }
      drafts_.merge(drafter_->draft(batches));
      std::erase_if(drafts_, [this](const auto& entry) {  // of those that were cancelled during the step
        return std::ranges::none_of(schedulers_, [&](const Scheduler& one) { return one.has(entry.first); });
      });
    }
    if (!scheduled_.empty()) launch_next();
  } catch (...) {
    failure = std::current_exception();
  }
  publish_stats();
  for (auto& [sequence, output] : deliveries) {
    if (!sequence->sink(std::move(output))) remove(sequence->id);
  }
  if (failure) std::rethrow_exception(failure);
}

bool Engine::is_between_steps() const {
  return running_.empty() && std::ranges::all_of(in_flight_, &std::vector<Batch>::empty);
}

// All work but steps needs every stage to be idle. Draining costs a step for each, so saving blocks is put
// off for a while.
bool Engine::must_drain_pipeline() const {
  constexpr int kRoundsBetweenSaves = 16;
  return !deferred_.empty() || (num_waiting_for_images() > 0 && encoder_lead_.count() <= 0) ||
         std::ranges::any_of(schedulers_, &Scheduler::is_restoring) ||
         (can_save_blocks() && num_steps_since_saving_ >= kRoundsBetweenSaves * executor_->num_stages());
}

// Not while other work needs the device between steps.
bool Engine::may_schedule_ahead() const {
  const bool may_restore = disk_ && std::ranges::any_of(schedulers_, &Scheduler::has_waiting);
  return schedules_ahead_ && deferred_.empty() && num_waiting_for_images() == 0 && !may_restore &&
         !can_save_blocks();
}

bool Engine::stalls_other_replicas() const {
  const auto num_decoding = std::ranges::count_if(schedulers_, &Scheduler::has_decodes);
  return std::ranges::any_of(schedulers_, [&](const Scheduler& scheduler) {
    return num_decoding > int{scheduler.has_decodes()} && scheduler.has_long_prefill();
  });
}

// Prompts are paced on the CPU only, as an accelerator's steps are short enough.
void Engine::schedule() {
  const bool is_slow = !schedules_ahead_ && !find_device(options_.device.name).has_own_memory;
  const bool stalls_others = is_slow && stalls_other_replicas();
  const int max_prompt_rows =
      std::min(replica_pacer_.next_prompt_rows(stalls_others),
               pacer_.next_prompt_rows(is_slow && !stalls_others &&
                                       std::ranges::any_of(schedulers_, &Scheduler::has_decodes) &&
                                       std::ranges::any_of(schedulers_, &Scheduler::has_multi_step_prefill)));
  std::vector<ScheduledStep>& steps = scheduled_.emplace_back();
  for (Scheduler& scheduler : schedulers_) {
    steps.push_back(scheduler.schedule(drafts_, max_prompt_rows, /*may_restore=*/is_between_steps()));
  }
}

// With nothing to launch, a bubble moves the steps in flight on.
void Engine::launch_next() {
  std::vector<Batch> batches;
  std::vector<WorkerInput> inputs;
  if (!scheduled_.empty()) {
    for (size_t replica = 0; const ScheduledStep& step : scheduled_.front()) {
      batches.push_back(schedulers_[replica++].launch(step, drafts_));
    }
    scheduled_.pop_front();
  }
  if (std::ranges::all_of(batches, &Batch::empty)) batches.clear();
  if (batches.empty() && is_between_steps()) return;
  for (const Batch& batch : batches) {
    inputs.push_back(worker_input(batch, executor_->deployment().capacity));
    num_rows_since_saving_ += inputs.back().step.num_tokens();
  }
  ++num_steps_since_saving_;
  publish_stats();
  executor_->start(Pass::target, std::move(inputs));
  in_flight_.push_front(std::move(batches));
  running_ = std::move(in_flight_.back());
  in_flight_.pop_back();
}

bool Engine::can_save_blocks() const { return disk_ && !is_dead_ && disk_->can_save(); }

// Enough to keep up with a prompt, and little beside the time of a step.
void Engine::save_blocks() {
  constexpr int64_t kLeastBytes = 4 << 20;
  constexpr int64_t kBytesPerRow = 256 << 10;
  const int64_t num_rows = std::exchange(num_rows_since_saving_, 0);
  num_steps_since_saving_ = 0;
  for (size_t replica = 0; replica < schedulers_.size(); ++replica) {
    disk_->save(replica, schedulers_[replica].cache(), kLeastBytes + num_rows * kBytesPerRow);
  }
}

void Engine::remove(RequestId id) {
  drafts_.erase(id);
  for (ImageQueue& queue : image_queues_) queue.remove(id);
  for (Scheduler& scheduler : schedulers_) scheduler.remove(id);
}

// A step that is running is left to finish, and its results are dropped.
void Engine::abort_all(const std::string& reason) {
  scheduled_.clear();
  drafts_.clear();
  const auto end = [&](const auto& sequence) {
    sequence->sink({.finish = FinishReason::error, .error = reason});
  };
  for (Scheduler& scheduler : schedulers_) std::ranges::for_each(scheduler.clear(), end);
  for (ImageQueue& queue : image_queues_) std::ranges::for_each(queue.clear(), end);
}

void Engine::fail_permanently(const std::string& reason) {
  if (!is_dead_) failure_ = reason;
  is_dead_ = true;
  running_.clear();  // whose results will never come
  std::ranges::for_each(in_flight_, &std::vector<Batch>::clear);
  abort_all(reason);
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(has_reported_failure_, true) && failure_listener_) failure_listener_();
}

void Engine::publish_stats() {
  SchedulerStats stats;
  for (const Scheduler& scheduler : schedulers_) stats += scheduler.stats();
  const std::scoped_lock lock(mutex_);
  stats.num_waiting += num_arriving_ + num_waiting_for_images();
  stats_ = std::move(stats);
}

}  // namespace moraine
