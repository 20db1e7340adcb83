#include "engine/engine.h"

#include <pthread.h>

#include <climits>
#include <ctime>
#include <future>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/lora/adapters.h"
#include "device/table/devices.h"
#include "engine/cache/disk_cache.h"
#include "engine/drafting/drafter.h"
#include "engine/execution/start_log.h"
#include "engine/scheduling/image_queue.h"
#include "engine/scheduling/scheduler.h"
#include "models/pooling_model.h"

// What other threads call. They post tasks to the engine's own thread, whose side is in engine_loop.cc.
namespace moraine {
namespace {

EngineLimits limits_of(const Executor& executor, const EngineOptions& options) {
  const Model& model = executor.own_worker().model();
  const Capacity& capacity = executor.deployment().capacity;
  const int64_t num_blocks = int64_t{capacity.cache_groups[0].num_blocks} * capacity.num_replicas;
  EngineLimits limits;
  limits.max_model_len = executor.deployment().max_model_len;
  limits.generates = model.generates();
  limits.pooling = model.pooling;
  limits.lora_modules = options.model.lora_modules;
  limits.vocab_size = model.vocab_size;
  limits.reads_images = model.encoder.has_value();
  limits.heeds_priority = options.scheduler.heeds_priority;
  limits.pooled_size = pooled_size(model);
  limits.num_token_types = model.num_token_types;
  limits.has_cache = model.has_cache();
  limits.block_size = capacity.block_size;
  limits.num_blocks = static_cast<int>(std::min<int64_t>(num_blocks, INT_MAX));
  return limits;
}

// By lora_id. Blocks that leave the process need the adapter's checksum, as its name may be reused.
std::vector<Digest> adapter_digests(const Checkpoint& checkpoint, const EngineOptions& options,
                                    ThreadPool& pool) {
  std::vector<Digest> digests(1);
  for (const LoraModule& module : options.model.lora_modules) {
    const std::string checksum =
        options.cache.exports_blocks() ? lora::checksum_of(checkpoint, module, pool) : "";
    digests.push_back(Sha256().add(checksum).add(module.name).finish());
  }
  return digests;
}

}  // namespace

Engine::Engine(const Checkpoint& checkpoint, const EngineOptions& options, std::shared_ptr<World> world)
    : options_(options),
      disk_(options.cache.prefix_cache_dir.empty() ? nullptr : std::make_unique<DiskCache>(options)),
      executor_(std::make_unique<Executor>(checkpoint, options, std::move(world))),
      limits_(limits_of(*executor_, options)),
      adapter_digests_(adapter_digests(checkpoint, options, executor_->own_worker().pool())),
      schedules_ahead_(
          options.parallel.num_stages == 1 &&
          options.scheduler.async_scheduling.value_or(find_device(options.device.name).is_asynchronous)),
      pacer_(executor_->own_worker().model().shape, options.scheduler.max_num_batched_tokens),
      replica_pacer_(options.parallel.num_stages),
      last_replica_(options.parallel.layout.data - 1) {
  const auto wake = [this] { post([] {}); };
  if (disk_ && executor_->own_worker().model().takes_whole_prompts) {
    log_warning("--prefix-cache-dir has no effect, as this model computes every text whole");
    disk_.reset();
  }
  if (disk_) disk_->attach(*executor_, wake);
  if (options.cache.enable_kv_transfer) prepare_kv_transfer(checkpoint);
  const int max_drafts = options.tokens_per_request() - 1;
  Scheduler::Settings settings{executor_->deployment().capacity, options.scheduler, max_drafts,
                               options.has_draft_head() ? max_drafts - 1 : 0};
  settings.num_stages = options.parallel.num_stages;
  in_flight_.resize(options.parallel.num_stages - 1);
  schedulers_.reserve(options.parallel.layout.data);
  for (int replica = 0; replica < options.parallel.layout.data; ++replica) {
    if (disk_) settings.store = &disk_->store_of(replica);
    schedulers_.emplace_back(settings);
    image_queues_.emplace_back(executor_->encoder_cache(replica));
  }
  if (const auto& speculation = options.speculation) {
    drafter_ = options.has_draft_head() ? make_mtp_drafter(*speculation, *executor_)
                                        : make_ngram_drafter(*speculation);
  }
  publish_stats();
  log_start(*executor_, options);
  if (Communicator* ranks = communicator()) {
    ranks->on_failure(wake);
    if (ranks->has_failed()) wake();
  }
  thread_ = std::thread([this] { run(); });
  pthread_getcpuclockid(thread_.native_handle(), &thread_clock_);
}

Engine::~Engine() {
  if (disk_) {
    try {
      run_between_steps([this] {
        for (size_t replica = 0; replica < schedulers_.size(); ++replica) {
          disk_->save_all(replica, schedulers_[replica].cache());
        }
      });
    } catch (const std::exception& error) {
      log_warning("the latest prompts were not saved: {}", error.what());
    }
  }
  post([this] {
    is_stopping_ = true;
    abort_all("the engine is shutting down");
  });
  thread_.join();
  disk_.reset();  // whose writer may still post tasks
  if (Communicator* ranks = communicator()) ranks->on_failure(nullptr);
}

Communicator* Engine::communicator() const {
  return executor_->world() ? &executor_->world()->communicator() : nullptr;
}

void Engine::post(Task task) {
  const std::scoped_lock lock(mutex_);
  posted_.push_back(std::move(task));
  has_posted_.notify_one();
}

int Engine::num_threads() const { return executor_->own_worker().pool().size(); }

std::string Engine::device_name() const { return executor_->own_worker().device().name(); }

void Engine::check(const Request& request) const {
  for (const PlacedImage& placed : request.images) executor_->own_worker().check(*placed.image);
  check_request(request, limits_);
}

SequenceSettings Engine::sequence_settings(const Request& request) const {
  const bool is_taken_whole = executor_->own_worker().model().takes_whole_prompts;
  return {.max_model_len = limits_.max_model_len,
          .block_size = limits_.block_size,
          .has_digests = options_.cache.enable_prefix_caching && !is_taken_whole,
          .reads_next_token = options_.has_draft_head(),
          .is_taken_whole = is_taken_whole,
          .adapter = adapter_digests_.at(request.lora_id)};
}

std::shared_ptr<Sequence> Engine::make_sequence(Request request, OutputSink sink) {
  check(request);
  if (request.pooling) {
    request.max_tokens = 0;
    request.prompt_logprobs.reset();
  }
  const SequenceSettings settings = sequence_settings(request);
  return std::make_shared<Sequence>(++last_id_, std::move(request), std::move(sink), settings);
}

RequestId Engine::submit(Request request, OutputSink sink) {
  std::shared_ptr<Sequence> sequence = make_sequence(std::move(request), std::move(sink));
  const RequestId id = sequence->id;
  const std::scoped_lock lock(mutex_);
  posted_.emplace_back([this, sequence = std::move(sequence)] { add(sequence); });
  ++num_arriving_;
  ++stats_.num_waiting;
  has_posted_.notify_one();
  return id;
}

void Engine::cancel(RequestId id) {
  post([this, id] { remove(id); });
}

void Engine::fail_all(std::string reason) {
  post([this, reason = std::move(reason)] { abort_all(reason); });
}

void Engine::run_between_steps(const Task& task) {
  const auto deferred = std::make_shared<std::packaged_task<void()>>([&] {
    throw_if_failed();
    task();
  });
  std::future<void> done = deferred->get_future();
  post([this, deferred] { deferred_.emplace_back([deferred] { (*deferred)(); }); });
  done.get();
}

EngineStats Engine::stats() const {
  timespec time{};
  clock_gettime(thread_clock_, &time);
  EngineStats stats{
      executor_->stats(), {}, std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec)};
  const std::scoped_lock lock(mutex_);
  stats += stats_;
  return stats;
}

int Engine::num_open_requests() const {
  const std::scoped_lock lock(mutex_);
  return stats_.num_running + stats_.num_waiting;
}

void Engine::on_failure(std::function<void()> listener) {
  const std::scoped_lock lock(mutex_);
  failure_listener_ = std::move(listener);
  if (has_reported_failure_ && failure_listener_) failure_listener_();
}

bool Engine::has_failed() const {
  return is_dead_ || (communicator() != nullptr && communicator()->has_failed());
}

void Engine::throw_if_failed() const {
  if (const Communicator* ranks = communicator()) ranks->throw_if_failed();
  if (is_dead_) throw RankFailure("{}", failure_);
}

}  // namespace moraine
