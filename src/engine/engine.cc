#include "engine/engine.h"

#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "base/machine.h"
#include "device/cpu/cpu_device.h"
#include "engine/deployment.h"
#include "engine/runner.h"
#include "engine/step_sampler.h"

namespace moraine {
// The step loop and everything that only its thread touches, behind a mailbox.
class Engine::Loop {
 public:
  Loop(const Checkpoint& checkpoint, const EngineOptions& options)
      : kernels_(cpu::kernels_named(options.instruction_set)),
        pool_(thread_count(options)),
        model_(runnable_model(checkpoint, options)),
        deployment_(plan_deployment(model_, options, available_memory_bytes())),
        limits_{model_.vocab_size,  deployment_.max_model_len,
                options.block_size, deployment_.capacity.num_blocks,
                pool_.size(),       std::string(kernels_.name)},
        program_(CpuDevice(pool_, kernels_, options.profile).load(model_.graph, deployment_.capacity)),
        runner_(*program_, deployment_.capture_sizes, options.block_size),
        scheduler_(deployment_.capacity, options.max_num_seqs, options.enable_prefix_caching),
        sampler_(pool_, kernels_, deployment_.max_model_len),
        thread_([this] { run(); }) {
    log_info(
        "{}: {} of weights, a cache of up to {} ({} tokens), requests of up to {} tokens, {} threads, {}",
        model_.family, format_bytes(weight_bytes(model_.graph)), format_bytes(deployment_.cache_bytes),
        limits_.num_blocks * limits_.block_size, limits_.max_model_len, limits_.num_threads, kernels_.name);
  }

  ~Loop() {
    post([](Mail& mail) { mail.stop = true; });
    thread_.join();
  }

  const EngineLimits& limits() const { return limits_; }

  RequestId submit(Request request, OutputSink sink) {
    const RequestId id = ++last_id_;
    Sequence sequence(id, std::move(request), std::move(sink));
    post([&](Mail& mail) {
      mail.arrivals.push_back(std::move(sequence));
      ++stats_.num_waiting;
    });
    return id;
  }

  void cancel(RequestId id) {
    post([id](Mail& mail) { mail.cancellations.push_back(id); });
  }

  EngineStats stats() const {
    const std::scoped_lock lock(mutex_);
    return stats_;
  }

 private:
  struct Mail {
    std::vector<Sequence> arrivals;
    std::vector<RequestId> cancellations;
    bool stop = false;

    bool is_empty() const { return arrivals.empty() && cancellations.empty() && !stop; }
  };

  template <typename Write>
  void post(const Write& write) {
    const std::scoped_lock lock(mutex_);
    write(mail_);
    has_mail_.notify_one();
  }

  Mail take_mail() {
    std::unique_lock lock(mutex_);
    has_mail_.wait(lock, [this] { return !mail_.is_empty() || !scheduler_.is_idle(); });
    return std::exchange(mail_, {});
  }

  void run() {
    while (true) {
      Mail mail = take_mail();
      for (Sequence& sequence : mail.arrivals) scheduler_.add(std::move(sequence));
      for (const RequestId id : mail.cancellations) scheduler_.remove(id);
      if (mail.stop) break;
      try {
        if (!scheduler_.is_idle()) step();
      } catch (const std::exception& error) {  // out of memory, most likely
        log_error("a step failed: {}", error.what());
        fail_all(error.what());
      }
      publish_stats();
    }
    fail_all("the engine is shutting down");
  }

  void fail_all(const std::string& reason) {
    for (const Sequence& sequence : scheduler_.clear()) {
      sequence.sink({.finish = FinishReason::error, .error = reason});
    }
  }

  void step() {
    const std::span<const Chunk> chunks = scheduler_.schedule();
    for (const Chunk& chunk : chunks) num_step_tokens_ += chunk.positions.size();
    ++num_steps_;
    publish_stats();
    std::vector<StepSampler::Delivery> deliveries = sampler_.sample(chunks, runner_.run(chunks));

    // What has finished leaves first, so that whoever hears of it finds its blocks free.
    std::vector<std::pair<OutputSink, Output>> last_words;
    for (auto& [sequence, output] : deliveries) {
      if (!output.finish) continue;
      last_words.emplace_back(std::move(sequence->sink), std::move(output));
      scheduler_.remove(std::exchange(sequence, nullptr)->id);
    }
    publish_stats();
    for (auto& [sequence, output] : deliveries) {
      if (sequence != nullptr && !sequence->sink(std::move(output))) scheduler_.remove(sequence->id);
    }
    for (auto& [sink, output] : last_words) sink(std::move(output));
  }

  void publish_stats() {
    const Scheduler::Counters& counters = scheduler_.counters();
    const std::scoped_lock lock(mutex_);
    stats_ = {.num_running = static_cast<int>(scheduler_.running().size()),
              .num_waiting = static_cast<int>(scheduler_.waiting().size() + mail_.arrivals.size()),
              .num_used_blocks = scheduler_.num_used_blocks(),
              .num_prefix_queries = counters.num_prefix_queries,
              .num_prefix_hits = counters.num_prefix_hits,
              .num_preemptions = counters.num_preemptions,
              .num_steps = num_steps_,
              .num_step_tokens = num_step_tokens_,
              .num_eager_steps = runner_.num_eager_steps(),
              .num_replays = runner_.num_replays(),
              .op_seconds = program_->op_seconds()};
  }

  const cpu::Kernels& kernels_;
  ThreadPool pool_;
  const Model model_;
  const Deployment deployment_;
  const EngineLimits limits_;
  std::unique_ptr<Program> program_;
  Runner runner_;
  Scheduler scheduler_;
  StepSampler sampler_;
  int64_t num_steps_ = 0;
  int64_t num_step_tokens_ = 0;

  std::atomic<RequestId> last_id_ = 0;
  mutable std::mutex mutex_;
  std::condition_variable has_mail_;
  Mail mail_;
  EngineStats stats_;

  std::thread thread_;
};

Engine::Engine(const Checkpoint& checkpoint, const EngineOptions& options)
    : loop_(std::make_unique<Loop>(checkpoint, options)) {}

Engine::~Engine() = default;

const EngineLimits& Engine::limits() const { return loop_->limits(); }

void Engine::check(const Request& request) const {
  const auto check_token = [vocab_size = limits().vocab_size](Token token, std::string_view where) {
    if (token < 0 || token >= vocab_size) {
      throw Error("token id {} in {} is outside the vocabulary, 0 to {}", token, where, vocab_size - 1);
    }
  };
  if (request.prompt.empty()) throw Error("the prompt is empty");
  if (std::ssize(request.prompt) + std::min(request.max_tokens, 1) > limits().max_model_len) {
    throw Error("the prompt has {} tokens, which leaves no room in the model's maximum context length of {}",
                request.prompt.size(), limits().max_model_len);
  }
  for (const Token token : request.prompt) check_token(token, "the prompt");
  for (const Token token : request.stop_tokens) check_token(token, "the stop tokens");
  for (const auto& [token, bias] : request.sampling.logit_bias) check_token(token, "logit_bias");
}

RequestId Engine::submit(Request request, OutputSink sink) {
  check(request);
  return loop_->submit(std::move(request), std::move(sink));
}

void Engine::cancel(RequestId id) { loop_->cancel(id); }

EngineStats Engine::stats() const { return loop_->stats(); }

}  // namespace moraine
