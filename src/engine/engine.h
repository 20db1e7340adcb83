#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <thread>
#include <unordered_map>

#include "base/sha256.h"
#include "checkpoint/checkpoint.h"
#include "engine/cache/exchange.h"
#include "engine/options.h"
#include "engine/request.h"
#include "engine/scheduling/pacer.h"
#include "engine/scheduling/replica_pacer.h"
#include "engine/stats.h"

namespace moraine {

class BlockSharding;
class Communicator;
class DiskCache;
class Drafter;
class Executor;
class ImageQueue;
class Scheduler;
class Sequence;
class World;
struct Chunk;
struct ScheduledStep;
struct SequenceSettings;

// What was settled at start-up.
struct EngineLimits {
  int vocab_size = 0;
  int max_model_len = 0;  // prompt and output together; the cache always holds one request this long
  int block_size = 0;
  int num_blocks = 0;           // of the first cache group, in all replicas
  int num_threads = 0;          // of a rank
  std::string instruction_set;  // or the name of the GPU
  bool reads_images = false;
  bool heeds_priority = false;

  bool generates = true;
  std::optional<PoolingConfig> pooling;  // if the model is meant to embed or score
  int pooled_size = 0;                   // the width of its embeddings, or the number of its labels
  int num_token_types = 1;
  bool is_encoder = false;  // every token sees the whole text

  std::vector<LoraModule> lora_modules;
};

// Runs requests on a model, in a thread of its own. Every method may be called from any thread.
class Engine {
 public:
  // Loads the model, or throws an Error with every problem found. A layout of several ranks starts or joins
  // them, unless it is given a `world` whose other ranks run workers already.
  Engine(const Checkpoint& checkpoint, const EngineOptions& options, std::shared_ptr<World> world = nullptr);

  // Requests that are still open end with FinishReason::error.
  ~Engine();

  const EngineLimits& limits() const { return limits_; }

  // Throws an Error for a request that cannot run: an empty prompt, a token outside the vocabulary, or a
  // prompt that leaves no room for an output. max_tokens beyond the model's length just ends there. A prompt
  // that is pooled may have the whole length.
  void check(const Request& request) const;

  // Checks and queues the request.
  RequestId submit(Request request, OutputSink sink);

  // Frees the request before the next step. Its sink may still hear of the step under way.
  // A request that has ended is ignored.
  void cancel(RequestId id);

  // Ends every open request with this error, before the next step.
  void fail_all(std::string reason);

  // With CacheOptions::is_exchanged, blocks can go to an engine of the same format, whatever its layout. The
  // four calls for that wait for the end of the step under way, so no sink may make them. They hold no block:
  // any may be evicted between two of them.
  const CacheFormat& cache_format() const { return cache_format_; }

  // As much of the prompt as a replica has.
  Prefix find_prefix(const Request& request);

  // Its first tokens, in the replica that would take it. Nothing if a prompt cannot go on from there.
  std::optional<Prefix> plan_prefix(const Request& request, int num_tokens);

  // Up to the first that is gone.
  std::vector<WholeBlock> export_blocks(int replica, std::span<const Prefix::Block> blocks);
  void import_blocks(int replica, std::span<const Prefix::Block> blocks,
                     std::span<const WholeBlock> contents);

  // Up to date by the time that a sink hears of a step.
  EngineStats stats() const;
  int num_open_requests() const;  // running and waiting, without the cost of the rest

  // Only a lost rank or device ends an engine. Every request, open or later, then gets that error. The
  // listener, which replaces the one before, is called after those that were open have, or at once if that is
  // past.
  void on_failure(std::function<void()> listener);
  bool has_failed() const;
  void throw_if_failed() const;

 private:
  using Task = std::function<void()>;

  Communicator* communicator() const;
  SequenceSettings sequence_settings(const Request& request) const;
  std::shared_ptr<Sequence> make_sequence(Request request, OutputSink sink);
  void post(Task task);
  void run_between_steps(const Task& task);

  // In engine_exchange.cc.
  void prepare_exchange(const Checkpoint& checkpoint);
  Sequence bare_sequence(const Request& request, std::string salt) const;
  Prefix list_prefix(const Sequence& sequence, int replica, int num_blocks);
  void name_content(Prefix& prefix, const Request& request) const;

  // On the engine's thread, in engine_loop.cc.
  void run();
  bool is_idle() const;
  void take_mail();
  bool has_steps_to_run() const;
  int num_waiting_for_images() const;
  void add(std::shared_ptr<Sequence> sequence);
  int choose_replica(const Sequence& sequence);
  void take_turn();
  bool encode_images();
  void step();
  bool is_between_steps() const;
  bool needs_a_pause() const;
  bool may_schedule_ahead() const;
  bool holds_up_other_replicas() const;
  void schedule();
  void launch_next();
  bool can_save_blocks() const;
  void save_blocks();
  void remove(RequestId id);
  void end_all(const std::string& reason);
  void break_down(const std::string& reason);
  void publish_stats();

  EngineOptions options_;
  std::unique_ptr<DiskCache> disk_;  // or null
  std::unique_ptr<Executor> executor_;
  EngineLimits limits_;
  std::vector<Digest> adapter_digests_;  // by lora_id
  CacheFormat cache_format_;
  std::vector<BlockSharding> shardings_;  // by cache group, if blocks are exchanged
  bool schedules_ahead_;

  // Only the engine's thread touches these.
  std::vector<Scheduler> schedulers_;                    // by replica
  std::vector<ImageQueue> image_queues_;                 // likewise
  std::chrono::steady_clock::duration encoders_lead_{};  // in time taken, over the steps
  Pacer pacer_;
  ReplicaPacer replica_pacer_;
  int num_steps_since_saving_ = 0;
  int64_t num_rows_since_saving_ = 0;
  int last_replica_;
  std::unique_ptr<Drafter> drafter_;
  std::unordered_map<RequestId, std::vector<Token>> drafts_;
  std::deque<std::vector<ScheduledStep>> queue_;           // of steps to launch, by replica
  std::deque<std::vector<std::vector<Chunk>>> in_flight_;  // by pipeline stage but the last, like the next
  std::vector<std::vector<Chunk>> running_;                // in the last stage: by replica, or empty
  std::vector<Task> chores_;                               // for when no step runs
  bool is_stopping_ = false;

  std::string failure_;  // set once, before is_broken_
  std::atomic<bool> is_broken_ = false;
  std::atomic<RequestId> last_id_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable has_mail_;
  std::vector<Task> mail_;
  int num_arriving_ = 0;  // in the mail
  SchedulerStats stats_;
  bool is_announced_ = false;
  std::function<void()> failure_listener_;

  std::thread thread_;
  clockid_t thread_clock_{};
};

}  // namespace moraine
