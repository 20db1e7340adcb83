#include "engine/engine.h"

#include <pthread.h>

#include <condition_variable>
#include <ctime>
#include <limits>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "engine/stepper.h"

namespace moraine {
namespace {

EngineLimits limits_of(const Crew& crew, const EngineOptions& options) {
  Worker& worker = crew.own_worker();
  const int64_t num_blocks = int64_t{crew.deployment().capacity.num_blocks} * options.layout.data;
  return {.vocab_size = worker.model().vocab_size,
          .max_model_len = crew.deployment().max_model_len,
          .block_size = options.block_size,
          .num_blocks = static_cast<int>(std::min<int64_t>(num_blocks, std::numeric_limits<int>::max())),
          .num_threads = worker.pool().size(),
          .instruction_set = worker.processor_name(),
          .reads_pictures = worker.model().encoder.has_value()};
}

void check_pictures(const Request& request, const Worker& worker) {
  int end = 0;
  for (const auto& [first_token, picture] : request.pictures) {
    worker.check(*picture);
    if (first_token < std::exchange(end, first_token + picture->num_tokens) ||
        end > std::ssize(request.prompt)) {
      throw Error("a picture has no place of its own in the prompt");
    }
  }
}

std::chrono::nanoseconds time_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

// The step loop and everything that only its thread touches, behind a mailbox.
class Engine::Loop {
 public:
  Loop(const Checkpoint& checkpoint, const EngineOptions& options, std::shared_ptr<World> world)
      : crew_(checkpoint, options, std::move(world)),
        limits_(limits_of(crew_, options)),
        stepper_(crew_, options),
        stats_(stepper_.stats()) {
    const Model& model = crew_.own_worker().model();
    log_info(
        "{}{}: {} of weights, a cache of up to {} ({} tokens), requests of up to {} tokens, {} threads, {}",
        model.family, crew_.world() ? ", rank 0" : "", format_bytes(weight_bytes(model)),
        format_bytes(crew_.deployment().cache_bytes),
        crew_.deployment().capacity.num_blocks * limits_.block_size, limits_.max_model_len,
        limits_.num_threads, limits_.instruction_set);
    if (const int num_states = crew_.deployment().capacity.num_states; num_states > 0) {
      log_info("room for {} recurrent states of {}, for running requests, their drafts and cached prefixes",
               num_states, format_bytes(state_bytes(model.graph)));
    }
    if (Communicator* ranks = communicator()) {
      ranks->on_failure([this] { post([](Mail& mail) { mail.has_lost_rank = true; }); });
      if (ranks->has_failed()) post([](Mail& mail) { mail.has_lost_rank = true; });
    }
    thread_ = std::thread([this] { run(); });
    pthread_getcpuclockid(thread_.native_handle(), &thread_clock_);
  }

  ~Loop() {
    post([](Mail& mail) { mail.stop = true; });
    thread_.join();
    if (Communicator* ranks = communicator()) ranks->on_failure(nullptr);
  }

  Communicator* communicator() const { return crew_.world() ? &crew_.world()->communicator() : nullptr; }
  bool has_failed() const {
    return is_broken_ || (communicator() != nullptr && communicator()->has_failed());
  }
  void throw_if_failed() const {
    if (const Communicator* ranks = communicator()) ranks->throw_if_failed();
    if (is_broken_) throw RankFailure("{}", failure_);
  }
  const EngineLimits& limits() const { return limits_; }
  const Crew& crew() const { return crew_; }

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

  void fail_all(std::string reason) {
    post([&](Mail& mail) { mail.failure = std::move(reason); });
  }

  int num_open_requests() const {
    const std::scoped_lock lock(mutex_);
    return stats_.num_running + stats_.num_waiting;
  }

  EngineStats stats() const {
    std::unique_lock lock(mutex_);
    EngineStats stats = stats_;
    lock.unlock();
    static_cast<CrewStats&>(stats) = crew_.stats();
    stats.thread_time = time_on(thread_clock_);
    return stats;
  }

  void on_failure(std::function<void()> listener) {
    const std::scoped_lock lock(mutex_);
    failure_listener_ = std::move(listener);
    if (is_announced_ && failure_listener_) failure_listener_();
  }

 private:
  struct Mail {
    std::vector<Sequence> arrivals;
    std::vector<RequestId> cancellations;
    std::optional<std::string> failure;
    bool has_lost_rank = false;
    bool stop = false;

    bool is_empty() const {
      return arrivals.empty() && cancellations.empty() && !failure && !has_lost_rank && !stop;
    }
  };

  template <typename Write>
  void post(const Write& write) {
    const std::scoped_lock lock(mutex_);
    write(mail_);
    has_mail_.notify_one();
  }

  Mail take_mail() {
    std::unique_lock lock(mutex_);
    has_mail_.wait(lock, [this] { return !mail_.is_empty() || !stepper_.is_idle(); });
    return std::exchange(mail_, {});
  }

  void run() {
    while (true) {
      Mail mail = take_mail();
      for (Sequence& sequence : mail.arrivals) stepper_.add(std::move(sequence));
      for (const RequestId id : mail.cancellations) stepper_.remove(id);
      if (mail.failure) stepper_.fail_all(*mail.failure);
      if (mail.stop) stepper_.fail_all("the engine is shutting down");
      if (mail.stop && stepper_.is_idle()) return;
      try {
        throw_if_failed();
        if (!stepper_.is_idle()) stepper_.step([this] { publish_stats(); });
      } catch (const RankFailure& failure) {
        note_failure(failure.what());
        stepper_.abandon_step();
        stepper_.fail_all(failure.what());
        announce_failure();
      } catch (const std::exception& error) {  // out of memory, most likely
        log_error("a step failed: {}", error.what());
        stepper_.fail_all(error.what());
      }
      if (mail.stop) return;
      publish_stats();
    }
  }

  void note_failure(const std::string& reason) {
    if (is_broken_) return;
    failure_ = reason;
    is_broken_ = true;
  }

  void announce_failure() {
    const std::scoped_lock lock(mutex_);
    if (!std::exchange(is_announced_, true) && failure_listener_) failure_listener_();
  }

  void publish_stats() {
    EngineStats stats = stepper_.stats();
    const std::scoped_lock lock(mutex_);
    stats.num_waiting += static_cast<int>(mail_.arrivals.size());
    stats_ = std::move(stats);
  }

  Crew crew_;
  const EngineLimits limits_;
  Stepper stepper_;

  std::string failure_;  // set once, before is_broken_
  std::atomic<bool> is_broken_ = false;

  std::atomic<RequestId> last_id_ = 0;
  mutable std::mutex mutex_;
  std::condition_variable has_mail_;
  Mail mail_;
  EngineStats stats_;
  bool is_announced_ = false;
  std::function<void()> failure_listener_;

  std::thread thread_;
  clockid_t thread_clock_{};
};

Engine::Engine(const Checkpoint& checkpoint, const EngineOptions& options, std::shared_ptr<World> world)
    : loop_(std::make_unique<Loop>(checkpoint, options, std::move(world))) {}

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
  check_pictures(request, loop_->crew().own_worker());
  for (const Token token : request.prompt) check_token(token, "the prompt");
  for (const Token token : request.stop_tokens) check_token(token, "the stop tokens");
  for (const auto& [token, bias] : request.sampling.logit_bias) check_token(token, "logit_bias");
}

RequestId Engine::submit(Request request, OutputSink sink) {
  check(request);
  return loop_->submit(std::move(request), std::move(sink));
}

void Engine::cancel(RequestId id) { loop_->cancel(id); }

void Engine::fail_all(std::string reason) { loop_->fail_all(std::move(reason)); }

EngineStats Engine::stats() const { return loop_->stats(); }

int Engine::num_open_requests() const { return loop_->num_open_requests(); }

void Engine::on_failure(std::function<void()> listener) { loop_->on_failure(std::move(listener)); }

bool Engine::has_failed() const { return loop_->has_failed(); }

void Engine::throw_if_failed() const { loop_->throw_if_failed(); }

}  // namespace moraine
