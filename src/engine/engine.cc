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
#include "engine/scheduling/image_queue.h"
#include "engine/scheduling/scheduler.h"
#include "models/pooling_model.h"

// What other threads call. It reaches the engine's own as mail.
namespace moraine {
namespace {

EngineLimits limits_of(const Executor& executor, const EngineOptions& options) {
  Worker& worker = executor.own_worker();
  const Capacity& capacity = executor.deployment().capacity;
  const int64_t num_blocks = int64_t{capacity.cache_groups[0].num_blocks} * capacity.num_replicas;
  const Model& model = worker.model();
  return {.vocab_size = model.vocab_size,
          .max_model_len = executor.deployment().max_model_len,
          .block_size = capacity.block_size,
          .num_blocks = static_cast<int>(std::min<int64_t>(num_blocks, INT_MAX)),
          .num_threads = worker.pool().size(),
          .instruction_set = worker.device().name(),
          .reads_images = model.encoder.has_value(),
          .heeds_priority = options.scheduler.heeds_priority,
          .generates = model.generates(),
          .pooling = model.pooling,
          .pooled_size = pooled_size(model),
          .num_token_types = model.num_token_types,
          .is_encoder = !model.has_cache(),
          .lora_modules = options.model.lora_modules};
}

void check_pooling(const PoolingParams& params, int num_tokens, const EngineLimits& limits) {
  if (num_tokens > limits.max_model_len) {
    throw Error("the input has {} tokens, but the model's maximum context length is {}", num_tokens,
                limits.max_model_len);
  }
  if (params.label_tokens.empty() == limits.generates || params.label_tokens.size() > 2) {
    throw Error("{}", limits.generates
                          ? "the model generates text; to embed with it, serve it with --runner pooling"
                          : "the model has no logits to score by");
  }
  if (params.dimensions && (*params.dimensions < 1 || *params.dimensions > limits.pooled_size)) {
    throw Error("dimensions is {}, but must be from 1 to {}", *params.dimensions, limits.pooled_size);
  }
  if (params.first_pooled_token < 0 || params.first_pooled_token >= num_tokens) {
    throw Error("the input has no token to pool after its prompt");
  }
  if (!params.token_types.empty() && std::ssize(params.token_types) != num_tokens) {
    throw Error("there are {} token types for {} tokens", params.token_types.size(), num_tokens);
  }
  for (const int type : params.token_types) {
    if (type >= 0 && type < limits.num_token_types) continue;
    throw Error("the token type {} is outside the model's, 0 to {}", type, limits.num_token_types - 1);
  }
}

// By lora_id. Where blocks leave the process, a name does not tell what made them.
std::vector<Digest> adapter_digests(const Checkpoint& checkpoint, const EngineOptions& options,
                                    ThreadPool& pool) {
  std::vector<Digest> digests(1);
  for (const LoraModule& module : options.model.lora_modules) {
    const std::string checksum =
        options.cache.lets_blocks_out() ? lora::checksum_of(checkpoint, module, pool) : "";
    digests.push_back(Sha256().add(checksum).add(module.name).finish());
  }
  return digests;
}

void log_start(const Executor& executor, const EngineOptions& options, const EngineLimits& limits) {
  const Model& model = executor.own_worker().model();
  if (model.pooling) log_info("{}", describe_pooling(model));
  if (!model.has_cache()) {
    return log_info("{}{}: {} of weights, texts of up to {} tokens, {} threads, {}", model.family,
                    executor.world() ? ", rank 0" : "", format_bytes(weight_bytes(model)),
                    limits.max_model_len, limits.num_threads, limits.instruction_set);
  }
  const std::vector<CacheGroup>& groups = executor.deployment().capacity.cache_groups;
  log_info(
      "{}{}: {} of weights, a cache of up to {} ({} tokens), requests of up to {} tokens, {} threads, {}",
      model.family, executor.world() ? ", rank 0" : "", format_bytes(weight_bytes(model)),
      format_bytes(executor.deployment().cache_bytes),
      int64_t{groups[0].num_blocks} * groups[0].retention.positions_per_block(limits.block_size),
      limits.max_model_len, limits.num_threads, limits.instruction_set);
  if (groups.back().retention != kRecurrent) return;
  log_info("room for {} recurrent states of {}, for running requests, their drafts and cached prefixes",
           groups.back().num_blocks, format_bytes(block_bytes(model, options, kRecurrent)));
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
  if (options.cache.is_exchanged) prepare_exchange(checkpoint);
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
  log_start(*executor_, options, limits_);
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
    end_all("the engine is shutting down");
  });
  thread_.join();
  disk_.reset();  // whose writer may still post mail
  if (Communicator* ranks = communicator()) ranks->on_failure(nullptr);
}

Communicator* Engine::communicator() const {
  return executor_->world() ? &executor_->world()->communicator() : nullptr;
}

void Engine::post(Task task) {
  const std::scoped_lock lock(mutex_);
  mail_.push_back(std::move(task));
  has_mail_.notify_one();
}

void Engine::check(const Request& request) const {
  const auto check_token = [vocab_size = limits_.vocab_size](Token token, std::string_view where) {
    if (token < 0 || token >= vocab_size) {
      throw Error("token id {} in {} is outside the vocabulary, 0 to {}", token, where, vocab_size - 1);
    }
  };
  if (request.prompt.empty()) throw Error("the prompt is empty");
  if (request.lora_id < 0 || request.lora_id > std::ssize(limits_.lora_modules)) {
    throw Error("there is no LoRA adapter number {}", request.lora_id);
  }
  if (request.pooling) {
    check_pooling(*request.pooling, static_cast<int>(request.prompt.size()), limits_);
    for (const Token token : request.pooling->label_tokens) check_token(token, "the labels");
  } else if (!limits_.generates) {
    throw Error("the model embeds or scores texts, and generates none");
  } else if (std::ssize(request.prompt) + std::min(request.max_tokens, 1) > limits_.max_model_len) {
    throw Error("the prompt has {} tokens, which leaves no room in the model's maximum context length of {}",
                request.prompt.size(), limits_.max_model_len);
  }
  for (int end = 0; const auto& [first_token, image] : request.images) {
    executor_->own_worker().check(*image);
    if (first_token < std::exchange(end, first_token + image->num_tokens) ||
        end > std::ssize(request.prompt)) {
      throw Error("an image has no place of its own in the prompt");
    }
  }
  for (const Token token : request.prompt) check_token(token, "the prompt");
  for (const Token token : request.stop_tokens) check_token(token, "the stop tokens");
  for (const auto& [token, bias] : request.sampling.logit_bias) check_token(token, "logit_bias");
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
  mail_.emplace_back([this, sequence = std::move(sequence)] { add(sequence); });
  ++num_arriving_;
  ++stats_.num_waiting;
  has_mail_.notify_one();
  return id;
}

void Engine::cancel(RequestId id) {
  post([this, id] { remove(id); });
}

void Engine::fail_all(std::string reason) {
  post([this, reason = std::move(reason)] { end_all(reason); });
}

void Engine::run_between_steps(const Task& task) {
  const auto chore = std::make_shared<std::packaged_task<void()>>([&] {
    throw_if_failed();
    task();
  });
  std::future<void> done = chore->get_future();
  post([this, chore] { chores_.emplace_back([chore] { (*chore)(); }); });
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
  if (is_announced_ && failure_listener_) failure_listener_();
}

bool Engine::has_failed() const {
  return is_broken_ || (communicator() != nullptr && communicator()->has_failed());
}

void Engine::throw_if_failed() const {
  if (const Communicator* ranks = communicator()) ranks->throw_if_failed();
  if (is_broken_) throw RankFailure("{}", failure_);
}

}  // namespace moraine
