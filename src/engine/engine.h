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
#include "engine/cache/kv_transfer.h"
#include "engine/limits.h"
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

// Runs requests on a model, in a thread of its own. Every method may be called from any thread.
class Engine {
 public:
  // Loads the model, or throws an Error with every problem found. A layout of several ranks starts or joins
  // them, unless it is given a `world` whose other ranks run workers already.
  Engine(const Checkpoint& checkpoint, const EngineOptions& options, std::shared_ptr<World> world = nullptr);

  // Requests that are still open end with FinishReason::error.
  ~Engine();

  const EngineLimits& limits() const { return limits_; }
  int num_threads() const;          // of a rank
  std::string device_name() const;  // the CPU's instruction set, or the accelerator's name

  // As check_request(), and for an image that the model cannot encode.
  void check(const Request& request) const;

  // Checks and queues the request.
  RequestId submit(Request request, OutputSink sink);

  // Frees the request before the next step. Its sink may still hear of the step under way.
  // A request that has ended is ignored.
  void cancel(RequestId id);

  // Ends every open request with this error, before the next step.
  void fail_all(std::string reason);

  // With CacheOptions::enable_kv_transfer, blocks can go to an engine of the same format, whatever its
  // layout. The four calls for that wait for the end of the step under way, so no sink may make them. They
  // hold no block: any may be evicted between two of them.
  const CacheFormat& cache_format() const { return cache_format_; }

  // As much of the prompt as a replica has.
  Prefix find_prefix(const Request& request);

  // Its first tokens, in the replica that would take it. Nothing if a prompt cannot resume from there.
  std::optional<Prefix> plan_prefix(const Request& request, int num_tokens);

  // Up to the first that is gone.
  std::vector<WholeBlock> export_blocks(int replica, std::span<const Prefix::Block> blocks);
  void import_blocks(int replica, std::span<const Prefix::Block> blocks,
                     std::span<const WholeBlock> contents);

  // Up to date by the time that a sink hears of a step.
  EngineStats stats() const;
  int num_open_requests() const;  // running and waiting, without the cost of the rest

  // Only a lost rank or device ends an engine. Every request, open or later, then gets that error. The
  // listener replaces any earlier one. It is called once the open requests have their error, or at once if
  // the engine has failed already.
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

  // In engine_kv_transfer.cc.
  void prepare_kv_transfer(const Checkpoint& checkpoint);
  Sequence bare_sequence(const Request& request, std::string salt) const;
  Prefix list_prefix(const Sequence& sequence, int replica, int num_blocks);
  void name_content(Prefix& prefix, const Request& request) const;

  // On the engine's thread, in engine_loop.cc.
  void run();
  bool is_idle() const;
  void run_posted_tasks();
  bool has_steps_to_run() const;
  int num_waiting_for_images() const;
  void add(std::shared_ptr<Sequence> sequence);
  int choose_replica(const Sequence& sequence);
  void step_or_encode();
  bool encode_images();
  void step();
  bool is_between_steps() const;
  bool must_drain_pipeline() const;
  bool may_schedule_ahead() const;
  bool stalls_other_replicas() const;
  void schedule();
  void launch_next();
  bool can_save_blocks() const;
  void save_blocks();
  void remove(RequestId id);
  void abort_all(const std::string& reason);
  void fail_permanently(const std::string& reason);
  void publish_stats();

  EngineOptions options_;
  std::unique_ptr<DiskCache> disk_;  // or null
  std::unique_ptr<Executor> executor_;
  EngineLimits limits_;
  std::vector<Digest> adapter_digests_;  // by lora_id
  CacheFormat cache_format_;
  std::vector<BlockSharding> shardings_;  // by cache group, with KV transfer
  bool schedules_ahead_;

  // Only the engine's thread touches these.
  std::vector<Scheduler> schedulers_;     // by replica
  std::vector<ImageQueue> image_queues_;  // likewise
  std::chrono::steady_clock::duration
      encoder_lead_{};  // how much more time the encoder has had than the steps
  Pacer pacer_;
  ReplicaPacer replica_pacer_;
  int num_steps_since_saving_ = 0;
  int64_t num_rows_since_saving_ = 0;
  int last_replica_;
  std::unique_ptr<Drafter> drafter_;
  std::unordered_map<RequestId, std::vector<Token>> drafts_;
  // A step has an entry for each replica, and moves through these three.
  std::deque<std::vector<ScheduledStep>> scheduled_;
  std::deque<std::vector<std::vector<Chunk>>> in_flight_;  // by pipeline stage, without the last
  std::vector<std::vector<Chunk>> running_;                // in the last stage; empty if that is idle
  std::vector<Task> deferred_;                             // until no step runs
  bool is_stopping_ = false;

  std::string failure_;  // set once, before is_broken_
  std::atomic<bool> is_dead_ = false;
  std::atomic<RequestId> last_id_ = 0;

  // Shared with other threads, under the mutex.
  mutable std::mutex mutex_;
  std::condition_variable has_posted_;
  std::vector<Task> posted_;
  int num_arriving_ = 0;  // requests among those tasks
  SchedulerStats stats_;
  bool has_reported_failure_ = false;
  std::function<void()> failure_listener_;

  std::thread thread_;
  clockid_t thread_clock_{};
};

}  // namespace moraine
